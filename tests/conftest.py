import os
import signal

from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.servers", "tests.fixtures", "tests.jobs.support", "tests.jobs.code"]

# Cloud clients would otherwise ask a metadata address for credentials.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
)

# A shell starts background jobs with Ctrl-C ignored, which the commands that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
