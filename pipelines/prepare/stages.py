"""The main stages of a run of prepare, by which its progress is numbered."""

from pipelines.prepare.run import Run


def main_stages(run: Run) -> list[str]:
    """Validation is chosen from a sample of its own, so measuring may come twice."""
    settings, feeds = run.plan.settings, run.plan.feeds
    trains, validation = settings.only != "validation", any(feed.validation != 0 for feed in feeds)
    budget, chain = trains and any(feed.train for feed in feeds), bool(run.chain)
    exact, near = trains and settings.dedup, trains and settings.near_dedup
    measures = budget or exact or near or (trains and chain)
    stages = [
        ("Measuring", validation or measures),
        ("Comparing with earlier folders", chain and (trains or validation)),
        ("Choosing validation", validation),
        ("Measuring", validation and measures),
        ("Finding duplicates", exact),
        ("Finding near-duplicates", near),
        ("Selecting", budget),
        ("Encoding", True),
        ("Shuffling", not settings.no_shuffle),
        ("Packing", settings.pack),
        ("Writing", True),
    ]
    return [label for label, wanted in stages if wanted]
