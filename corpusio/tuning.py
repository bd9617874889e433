"""Sizes and pauses that tests make small. Read each as `tuning.NAME` when it is needed, never at import."""

# Stored format. These decide what a seed picks or how it is packed, so no release may change them.
MIN_PIECE = 1 << 20  # bytes. A smaller piece would not repay its task
MAX_PIECE = 32 << 20  # bytes, so that workers end together and a budget reads little too much
LEAST_WARC_SLICE = 4 << 20  # bytes, since little of a crawl is text
MOST_PAGE_BYTES = 8 << 20  # of HTML. Common Crawl cuts pages sooner
WANTED_PIECES = 128  # of a source, between those two sizes
MOST_PIECES = 250_000  # of a source, since the driver holds them. Past that, pieces grow
FEWEST_SAMPLED_PIECES = 64  # so that a small budget still draws from all over its source
LARGE_PIECE = 64 << 20  # bytes. None is larger, unless a file cannot be cut or a source is huge
ENOUGH_SAMPLED_BYTES = 10**9  # of larger pieces, for a sample to have fewer
MOST_PACKED_EXAMPLES = 1 << 22  # that one task packs, and so in a packing window
FEWEST_WINDOW_DOCUMENTS = 10_000  # in a packing window, so that its rows fill well
MOST_EXTRA_ROWS = 0.0003  # the share that packing in windows may cost
MOST_JOINED_PART_TOKENS = 1 << 21  # of a group, in one example, unless its first part has more
MOST_FINGERPRINTS = 2_000_000  # of validation, that every worker holds. Past that, each document gives a share

# These decide which tokenizer a seed trains.
FEWEST_TRAINER_PIECES = 256  # so that a small sample still draws from all over its source
WORDS_WEIGHT = 16_000_000  # of the words that --sample-size all keeps: about 0.8 GB in the trainer
WORDS_WEIGHT_PER_ENTRY = 500  # which allows a large vocabulary more than that

# Reading
MAX_BATCH_ROWS = 20_000  # so that short rows take no more memory than long ones
MOST_DECODED_BYTES = 64 << 20  # of Parquet at once, at worst
MOST_TAR_MEMBERS = 1_000_000  # the driver and the manifest hold an entry for each
FREE_UNPACKED_BYTES = 256 << 20  # that a file may unpack to, however small it is
MOST_GATHERED_REJECTS = 500_000  # rejected rows of a source that the driver holds
LEAST_UNPACKED_BYTES = 128 << 20  # of a compressed file, for sections to repay unpacking it
SECTION_BYTES = 32 << 20  # as much work as the largest piece
DRY_RUN_BYTES = 32_000_000  # of each source's files
DRY_RUN_PIECE_BYTES = 128_000_000  # of text, after which a dry run leaves the rest of a piece unread
TEXT_PART_CHARS = 1 << 18  # of a long text, whose words are found a part at a time
MOST_REPORTED_EXAMPLES = 2_000_000  # whose lengths a report reads. Past that, it samples

# Storage
WRITE_BEHIND_BYTES = 16 << 20  # after which the disk is set writing, so that the last sync is short
UPLOAD_PART_BYTES = 16 << 20  # S3 allows 10,000 parts, so 160 GB a file
MOST_COPIED_BYTES = 256 << 20  # of checked files kept between reads, besides the last one
FIRST_RETRY_SECONDS = 0.25  # most failures of a store are over by then
ROW_BLOCK_BYTES = 4 << 20  # of a file of rows that are held at once

# The loader
MOST_OPEN_SHARDS = 16  # in one process. Each takes up to three file descriptors
PREFETCHED_TOKENS = 1 << 21  # of a rank, that one turn of its thread reads, so that turns are few
PREFETCHED_STEPS = 256  # in one turn, at most

# Tokenizing
LARGE_VOCABULARY = 100_000  # takes a second to load, so that waits until it is used
WEIGH_EVERY_CHARS = 1 << 22  # between looks at an engine's memory
LONG_MERGES_BYTES = 1 << 20  # of JSON, from which merges take most of the time that loading does
MOST_HELD_WORDS = 1 << 18  # distinct ones in a worker's counter, which bounds its memory
WORDS_FAN_IN = 16  # files of words that one task holds and merges

# Ledgers and shards
LEAST_COUNTED_BYTES = 1 << 18  # so that a small validation budget is met at the first try
MARKS_BITS = 16  # of a document's number, that one file of marks covers
SPOOL_BYTES = 32 << 20  # so that a shard's task reads little of its neighbours' rows
GATHERED_TOKENS = 4 << 20  # of packed rows that are held at once
MOST_JOINED_TOKENS = 32 << 20  # of chunks that are held at once, besides one document's

# Exchanges
BUCKET_BYTES = 48 << 20  # the aim, which leaves room for a low estimate
MOST_SORTED_BYTES = 64 << 20  # in memory. A larger bucket is split again
MOST_WAITING_BYTES = 32 << 20  # that a sender holds back, so that its blocks are few
MOST_ADDRESSES = 256  # in one spill, so that its blocks stay large
RELAY_BYTES = 256 << 20  # that one task sorts out
WAITING_FILE_BYTES = 8 << 20  # of the rows that Write holds before it puts them in scratch
WAITING_TASK_BYTES = 128 << 20  # of those files, that one task sends on
SPILL_TAIL_BYTES = 16 << 10  # these hold most spills' tables, and so spare a request

# Workers and clusters
REPAYS_WORKERS_BYTES = 4_000_000  # of input. Less is done before workers could start
LIGHT_BYTES = 1 << 28  # of scratch, which the driver reads sooner than a cluster starts
MOST_BUNDLES = 1 << 14  # of a stage, since the driver reads a file for each
WATCH_SECONDS = 2.0  # between looks at progress, or ten times as long as one takes
JOB_SERVER_SECONDS = 20  # to answer, before its address is taken to be wrong
DATAFLOW_POLL_SECONDS = 5  # short beside the minutes that a job takes to start
MOST_FAILED_POLLS = 720  # in a row: an hour
