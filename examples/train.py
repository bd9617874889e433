"""Trains a tiny GPT from prepared folders, on CPUs or GPUs.

Usage: torchrun --standalone --nproc-per-node 2 train.py FOLDER... [--resume STEP] [--stop STEP]
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

import tokenloom


class GPT(nn.Module):
    def __init__(self, vocabulary, length, width=64, heads=4, layers=2):
        super().__init__()
        self.heads, self.tokens, self.positions = heads, nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, **options) for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, input_ids, position_ids):
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        back = places[:, None] - places  # a token sees back to the start of its own document
        hidden = ((back < 0) | (back > position_ids[:, :, None])).repeat_interleave(self.heads, 0)
        states = self.tokens(input_ids) + self.positions(position_ids)
        for block in self.blocks:
            states = block(states, hidden)
        return self.head(states)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folders", nargs="+")
parser.add_argument("--length", type=int, default=128, help="tokens in a row; of a packed folder, its --pack")
parser.add_argument("--batch-size", type=int, default=8, help="rows in a step, over all ranks")
parser.add_argument("--resume", type=int, default=0, help="go on from this step's checkpoint")
parser.add_argument("--stop", type=int, help="stop before this step")
parser.add_argument("--checkpoints", default="checkpoints", help="gets one every ten steps")
args = parser.parse_args()

device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
loader = tokenloom.Loader(
    args.folders,
    sequence_length=args.length,
    batch_size=args.batch_size,
    rank=rank,
    world_size=world_size,
    columns=["input_ids", "position_ids", "targets"],
)

torch.manual_seed(0)
model = nn.parallel.DistributedDataParallel(GPT(loader.vocab_size, args.length).to(device))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
if args.resume:  # the loader has no state to restore
    saved = torch.load(f"{args.checkpoints}/{args.resume}.pt", map_location=device)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])

for step, arrays in zip(range(args.resume, args.stop or len(loader)), loader.iterate(args.resume), strict=False):
    batch = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    logits = model(batch["input_ids"], batch["position_ids"])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten(), reduction="sum")
    # The mean is over the targets of all ranks, so that it does not depend on how many they are.
    dist.all_reduce(totals := torch.stack([loss.detach(), (batch["targets"] != -100).sum()]))
    (loss * world_size / totals[1].clamp(min=1)).backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    if rank == 0:
        print(f"step {step} loss {totals[0] / totals[1]:.4f} gradient {norm:.1f}", flush=True)
        if (step + 1) % 10 == 0:
            os.makedirs(args.checkpoints, exist_ok=True)
            saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(saved, f"{args.checkpoints}/{step + 1}.pt")

dist.destroy_process_group()
