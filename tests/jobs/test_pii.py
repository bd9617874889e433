"""--step pii. Secrets are put together here, so that no scanner takes them for real ones."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from tests.helpers import read_rows, rows_of, write_jsonl
from transforms.steps.pii_patterns import scrubbed

MAIL = "jo.private@mail.example.org"
BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
LINE = "Ab3+/" * 12
TOKENS = [
    ("gh", "p_", 36),
    ("github", "_pat_", 82),
    ("gl", "pat-", 20),
    ("AK", "IA", 16),
    ("AI", "za", 35),
    ("xo", "xb-12-", 24),
    ("sk", "_live_", 24),
    ("sk", "-", 48),
    ("sk", "-ant-api03-", 90),
    ("h", "f_", 34),
    ("np", "m_", 36),
    ("ey", "JhbGciOiJI.eyJzdWIiOiIx.", 43),
]


def clean(text):
    return scrubbed(text.encode()).decode()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Write to {MAIL}.", "Write to <EMAIL>."),
        ("'o'neil+x@a-b.co.uk'--or müller@bücher.de[1]", "'<EMAIL>'--or <EMAIL>[1]"),
        (f"请写信给{MAIL}谢谢", "请写信给<EMAIL>谢谢"),
        (rf'"To:\n{MAIL}(work)"', r'"To:\n<EMAIL>(work)"'),
        (f"{MAIL}-he said, _{MAIL}_", "<EMAIL>-he said, <EMAIL>_"),
        ("It is 93.184.216.34. Or 8.8.8.8:53", "It is <IP_ADDRESS>. Or <IP_ADDRESS>:53"),
        ("host 5.9.12.4, curl -v 93.184.216.34", "host <IP_ADDRESS>, curl -v <IP_ADDRESS>"),
        ("http://[2606:4700::1111]:80 2A01:4f8:0:1:2:3:4:5: up", "http://[<IP_ADDRESS>]:80 <IP_ADDRESS>: up"),
        ("::ffff:93.184.216.34", "::ffff:<IP_ADDRESS>"),
        (f"a\n{BEGIN}\r\n{LINE}\r\nAb==\r\n{END}\nb", "a\n<PRIVATE_KEY>\nb"),
        (f"{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0F\n\n{LINE}\n{END}", "<PRIVATE_KEY>"),
        (f'key = ("{BEGIN}\\n"\n  "{LINE}\\n"\n  "{END}")', 'key = ("<PRIVATE_KEY>")'),
        (f"{BEGIN}\n{LINE}\n{LINE}\nand so on", "<PRIVATE_KEY>\nand so on"),
        (f"{BEGIN} starts it: {BEGIN}\nMIIE\n{END}", f"{BEGIN} starts it: <PRIVATE_KEY>"),
        ("AWS_SECRET" + f'_ACCESS_KEY = "{LINE[:40]}"', 'AWS_SECRET_ACCESS_KEY = "<ACCESS_TOKEN>"'),
        *((f"key={a}{b}{('A1' * 50)[:size]}.", "key=<ACCESS_TOKEN>.") for a, b, size in TOKENS),
    ],
    ids=lambda _: "",
)
def test_what_is_replaced(text, expected):
    assert clean(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "x\n@app.route('/')\n@pytest.mark.slow",
        "git clone git@github.com:me/it.git",
        "npm i left-pad@1.3.0 @types/node@20.x; logo@2x.png; getty@tty1.service",
        "y = x@self.weight + a@b.T + q@k.transpose(1, 2) + w@layer.in_proj",
        "10.0.0.1 127.0.0.1 192.168.1.1 172.16.0.9 169.254.0.1 255.255.255.0 224.0.0.251 0.0.0.0 203.0.113.5",
        "::1 fe80::1 fd00::2 2001:db8::1 x[2048::2] std::vector 2024:01:31 23:59:59 20:1a:06:ff:00:11",
        "Version 4.8.103.2, v1.2.3.4, it==1.1.1.1, lib-2.6.32.71, Chrome/120.0.0.0, see 3.1.2.4 below",
        "1.3.6.1.4.1.311 93.184.216.340 100.200.100.200.100",
        f'if pem.startswith("{BEGIN}") and pem.endswith("{END}"):',
        "hf_hub_download; risk-" + "a1" * 20 + "; sk-learn-is-not-the-name-of-the-package-you-want",
    ],
    ids=lambda text: text[:12],
)
def test_what_only_looks_alike_stays(text):
    assert clean(text) == text


_PARTS = ["a", "é", "1", "93.", ".", "@", ":", "::", "2a01", "-", " ", "\\n", "_", "com", BEGIN, END, LINE, "KEY"]


@given(*[st.lists(st.sampled_from(_PARTS)).map("".join)] * 2)
def test_an_address_is_found_beside_anything(before, after):
    assert "private" not in clean(f"{before} {MAIL} {after}")


@pytest.mark.long
@pytest.mark.parametrize(
    "unit", ["a", "a@", "a.", "1.", "9.9.9.9" + "-a" * 40, "2a01:", BEGIN, "\\", " ", "eyJ", "sk-"]
)
def test_long_runs_end(unit):
    """A search that started afresh at each byte would take hours."""
    run = unit * (300_000 // len(unit))
    assert clean(f"{BEGIN}{run} x@y.{run} {MAIL}").endswith(" <EMAIL>")


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    read = {".gz": lambda p: gzip.decompress(p.read_bytes()), ".parquet": lambda p: pq.read_table(p).to_pylist()}
    return "".join(str(read.get(path.suffix, type(path).read_bytes)(path)) for path in files)


ROW = {
    "text": f"To {MAIL}",
    "title": f"Of {MAIL}",
    "meta": {"body": f"By {MAIL}", "cc": [MAIL], "n": 1},
    "id": "17@mail.example.org",
}


@pytest.mark.parametrize(
    "flags", [(), ("--text-field", "meta.body"), ("--text-template", "{title}: {meta.body}"), ("--id-field", "id")]
)
def test_export_holds_no_copy_of_the_original(cli, tmp_path, flags):
    data = write_jsonl(tmp_path / "in.jsonl", [ROW])
    assert cli("export", data, "--step", "pii", "--output", tmp_path / "out", *flags).code == 0
    assert MAIL not in contents(tmp_path / "out")
    (row,) = read_rows(tmp_path / "out", "**/*.jsonl.gz")
    assert row["meta"] == {"body": "By <EMAIL>", "cc": ["<EMAIL>"], "n": 1}
    assert row["id"] == (ROW["id"] if "id" in flags else "<EMAIL>")


def test_a_spared_field_and_a_clean_row_stay_as_they_are(cli, tmp_path):
    (data := write_jsonl(tmp_path / "in.jsonl", [ROW])).write_text(data.read_text() + '{"text":  "clean row"}\n')
    assert cli("export", data, "--step", "pii:spare=title", "--output", tmp_path / "out").code == 0
    assert contents(tmp_path / "out").count(MAIL) == 1
    assert '{"text":  "clean row"}' in contents(tmp_path / "out")


@pytest.mark.long
def test_nor_does_a_prepared_folder_or_its_report(cli, tmp_path, bpe):
    """Its first pass reads no column but the text."""
    rows = [ROW | {"text": f"To {MAIL}\n{number}", "raw": MAIL.encode()} for number in [*range(9), 0]]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    flags = "--step", "pii", "--keep-fields", "title,meta,raw", "--format", "jsonl,parquet", "--tokenizer", bpe
    out = tmp_path / "out"
    assert cli("prepare", tmp_path / "in.parquet", *flags, "--dedup", "--output", out).err.count("rror") == 0
    assert cli("report", out, "--output", out / "report.html").code == 0
    assert {row["title"] for row in rows_of(out)} == {"Of <EMAIL>"}
    assert "jo.private" not in contents(out)


@pytest.mark.long
def test_the_loss_stays_on_the_completion(cli, tmp_path, bpe):
    data = write_jsonl(tmp_path / "in.jsonl", [{"q": f"Who is {MAIL}?\n", "a": f"Ask {MAIL} at 93.184.216.34."}])
    flags = "--prompt-field", "q", "--completion-field", "a", "--step", "pii", "--tokenizer", bpe, "--format", "parquet"
    assert cli("prepare", data, *flags, "--output", tmp_path / "out").code == 0
    (row,) = pq.read_table(next((tmp_path / "out").rglob("parquet/*.parquet"))).to_pylist()
    decode = Tokenizer.from_file(str(bpe / "tokenizer.json")).decode
    assert decode([label for label in row["labels"] if label >= 0]) == "Ask <EMAIL> at <IP_ADDRESS>."
