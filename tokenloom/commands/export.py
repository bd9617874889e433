from corpusio.settings.jobs import ExportSettings
from pipelines.execution import Execution
from tokenloom.api import EXPORT
from tokenloom.flags import input_command
from tokenloom.printing import print_json, print_rows, say, size, warn_of_rejected


@input_command(EXPORT)
def export(settings: ExportSettings, execution: Execution, as_json: bool) -> None:
    """Write every row, once and in order, to JSONL shards.

    INPUT is files, folders, globs or URLs. --dataset or --recipe may stand in its place.

    \b
    Example:
      tokenloom export data/ --output exported/ --shard-size 100MB
    """
    from pipelines.export.job import export

    result = export(settings, execution)
    warn_of_rejected(result.rows, result.rejected_rows)
    if as_json:
        print_json(result)
    else:
        print_rows(result.rows, result.funnel)
        say(f"Shards: {len(result.files):,}, of {size(result.bytes)} in all, in {result.output}")
