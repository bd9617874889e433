import logging

from corpusio.manifests.manifest import INDEX_FOLDER
from corpusio.messages.errors import MISSING
from corpusio.messages.phrases import plural
from pipelines.execution import Execution
from tokenloom.api import VERIFY
from tokenloom.flags import folder_command
from tokenloom.printing import print_json, say

_MOVE = "Move the files that are not in the manifest away."
_RESTORE = "Restore the faulty files, or run the job again with --overwrite and without --only."


@folder_command(VERIFY)
def verify(execution: Execution, as_json: bool) -> int:
    """Prove that a folder is whole, or name each faulty file.

    DIR is a folder that export or prepare wrote.

    \b
    Example:
      tokenloom verify shards/
    """
    from pipelines.verify.job import UNLISTED, verify

    result = verify(execution)
    for url in result.unreached:
        logging.getLogger("tokenloom").warning("It continues %s, which is out of reach and was not compared.", url)
    if as_json:
        print_json(result)
    elif result.ok:
        shards, files = plural(result.shards, "shards"), plural(result.files, "files")
        say(f"OK: {plural(result.examples, 'examples')} in {shards} and {files}.")
    else:
        for fault in result.faults:
            say(f"{fault.path}: {fault.problem}.")
        remedies = {_MOVE if fault.problem == UNLISTED else _RESTORE for fault in result.faults}
        if any(fault.problem == MISSING and fault.path.startswith(INDEX_FOLDER) for fault in result.faults):
            remedies.add(f"verify needs the folder's {INDEX_FOLDER}/, which is hidden, so a copy may lack it.")
        say(" ".join(["FAILED.", *sorted(remedies)]))
    return 0 if result.ok else 1
