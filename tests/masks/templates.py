"""Made-up chat templates in the shapes of well-known ones, and conversations that are hard to mask."""

from typing import NamedTuple


class Shape(NamedTuple):
    """What a template writes around each role's words."""

    start: str
    heads: dict[str, str]
    ends: dict[str, str]
    after: str = ""  # what follows the end of any turn


ROLES = ("system", "user", "assistant", "tool")
SHAPES = {
    "chatml": Shape("", {r: f"<|im_start|>{r}\n" for r in ROLES}, dict.fromkeys(ROLES, "<|im_end|>"), "\n"),
    "llama3": Shape(
        "<|begin_of_text|>",
        {r: f"<|start_header_id|>{r}<|end_header_id|>\n\n" for r in ROLES},
        dict.fromkeys(ROLES, "<|eot_id|>"),
    ),
    "gemma": Shape(
        "<bos>",
        {r: f"<start_of_turn>{'model' if r == 'assistant' else 'user'}\n" for r in ROLES},
        dict.fromkeys(ROLES, "<end_of_turn>"),
        "\n",
    ),
    "mistral": Shape(
        "<s>",
        {"system": "[SYS] ", "user": "[INST] ", "assistant": "", "tool": "[TOOL_RESULTS] "},
        {"system": "[/SYS]", "user": " [/INST]", "assistant": "</s>", "tool": "[/TOOL_RESULTS]"},
    ),
    "unknown tokens": Shape("", {r: f"<|{r}|>" for r in ROLES}, dict.fromkeys(ROLES, "<|over|>"), "\n"),
}
SPECIAL = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"),
    *("<|eot_id|>", "<bos>", "<start_of_turn>", "<end_of_turn>", "<s>", "</s>", "<|over|>", "<pad>"),
    *(f"<|{role}|>" for role in ROLES),
]
# What a template does to a message, in Jinja and in Python.
CHANGES = {
    "": str,
    " | trim": str.strip,
    ".lstrip()": str.lstrip,
    " | replace('\\r\\n', '\\n') | replace('\\n\\n', '\\n')": lambda text: text.replace("\r\n", "\n").replace(
        "\n\n", "\n"
    ),
    " | upper": str.upper,
}
CALL = {"type": "function", "function": {"name": "add", "arguments": {"x": 1, "y": "two"}}}
CALLED = '<call>add {"x": 1, "y": "two"}</call>'
WORDS = [
    "yes",
    "What is 2+2?",
    "assistant\n",
    "user",
    " ",
    "\n",
    "\n\n",
    "\r\n",
    "我们",
    "🙂",
    "e\u0301",
    "<b>",
    "a.",
    "",
]


def template(shape, change="", blocks=None, prompts=True):
    """`blocks` is where a generation block stops: before the "end" token, or "after" it."""
    opened, closed = ("{% generation %}", "{% endgeneration %}") if blocks else ("", "")
    said = (
        "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content" + change + " }}"
        "{% for c in m.tool_calls or [] %}"
        "<call>{{ c.function.name }} {{ c.function.arguments | tojson }}</call>{% endfor %}"
    )
    end = "{{ ends[m.role] }}"
    reply = opened + said + (closed + end if blocks == "end" else end + closed)
    return (
        f"{{% set heads, ends = {shape.heads!r}, {shape.ends!r} %}}{{{{ {shape.start!r} }}}}"
        "{% for m in messages %}{{ heads[m.role] }}"
        f"{{% if m.role == 'assistant' %}}{reply}{{% else %}}{said}{end}{{% endif %}}"
        f"{{{{ {shape.after!r} }}}}{{% endfor %}}"
        + "{% if add_generation_prompt %}{{ heads.assistant }}{% endif %}"
        * prompts
    )


def parts(shape, change, messages):
    """The text that the template makes, in parts, each after whether it carries loss."""
    found = [(False, shape.start)]
    for each in messages:
        role, thought = each["role"], each.get("reasoning_content")
        said = f"<think>{thought}</think>" * bool(thought) + CHANGES[change](each["content"])
        said += CALLED * len(each.get("tool_calls", ())) + shape.ends[role]
        learned = role == "assistant" and each.get("weight") != 0
        found += [(False, shape.heads[role]), (learned, said), (False, shape.after)]
    return found


def conversation(chance, weights=True):
    def words():
        return "".join(chance.choices(WORDS, k=chance.randint(1, 4)))

    messages = [{"role": "system", "content": words()}] * (chance.random() < 0.3)
    for _ in range(chance.randint(1, 3)):
        messages.append({"role": "user", "content": (question := words())})
        if chance.random() < 0.25:
            messages.append({"role": "assistant", "content": chance.choice(["", words()]), "tool_calls": [CALL]})
            messages.append({"role": "tool", "content": words()})
        messages.append({"role": "assistant", "content": chance.choice([question, words()])})
        if chance.random() < 0.2:
            messages[-1]["reasoning_content"] = f"So {question}"
        if weights and chance.random() < 0.2:
            messages[-1]["weight"] = 0
    return messages + [{"role": "user", "content": words()}] * (chance.random() < 0.2)


def user(text):
    return {"role": "user", "content": text}


def reply(text, **more):
    return {"role": "assistant", "content": text, **more}
