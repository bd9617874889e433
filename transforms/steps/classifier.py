"""--step fasttext."""

from typing import Annotated

from corpusio.batches.batch import Batch
from corpusio.manifests.manifest import FileVersion
from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import did_you_mean
from corpusio.settings.options import Group, option
from corpusio.storage import Entry
from transforms.steps.consulted import consulted, described
from transforms.steps.fasttext_model import PREFIX, SUFFIXES, labels_of, predict
from transforms.steps.named import NamedStep


class FastText(NamedStep, frozen=True, kw_only=True):
    """Adds the probability that a fastText classifier gives to a label."""

    name = "fasttext"

    model: Annotated[str, option(Group.CLEANING, "A fastText classifier's path, URL or Hub name.", kind="model")]
    label: Annotated[str, option(Group.CLEANING, "The label whose probability is the score, such as hq.")]
    field: Annotated[str, option(Group.CLEANING, "The field that gets the score.")] = "fasttext_score"

    @property
    def adds(self) -> tuple[str, ...]:
        return (self.field,)

    def _file(self) -> Entry:
        return consulted(self.model, self.version, SUFFIXES)

    def consults(self) -> list[FileVersion]:
        return [described(self._file())]

    def check(self) -> None:
        if self.field == "text" or not self.field.isidentifier():
            raise UsageError(f"--step fasttext cannot put its score in {self.field!r}. Choose a name such as quality.")
        if (label := self.label.removeprefix(PREFIX)) not in (known := labels_of(self._file())):
            raise UsageError(
                f"--step fasttext: the model has no label {label!r}.{did_you_mean(label, known)} "
                f"Its labels are {', '.join(known[:40])}{', ...' * (len(known) > 40)}."
            )

    def apply(self, batch: Batch) -> Batch:
        file, label = self._file(), self.label.removeprefix(PREFIX)
        return batch.annotate(**{self.field: [predict(file, text).get(label, 0.0) for text in batch["text"]]})
