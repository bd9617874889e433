from setuptools import find_packages, setup

PACKAGES = ["tokenloom", "pipelines", "transforms", "tokenizer", "corpusio"]

setup(
    name="tokenloom",
    version="0.1.0",
    description="Exact, fast pretraining shards and token counts on Apache Beam",
    python_requires=">=3.11",
    packages=find_packages(include=[*PACKAGES, *(f"{name}.*" for name in PACKAGES)]),
    package_data={"tokenloom": ["py.typed", "*.pyi", "templates/*"]},
    entry_points={"console_scripts": ["tokenloom = tokenloom.cli:main"]},
    install_requires=[
        "apache-beam[gcp]>=2.78,<2.79",  # pipelines/engine/local builds on the runner's internals
        "backports.zstd>=1.0; python_version < '3.14'",
        "boto3>=1.36",  # has conditions on every write, and a setting for checksums
        "click>=8.2",
        "cloudpickle>=3",
        "datasets>=5,<6",
        "fastwarc>=2.1",
        # That it splits and merges as the reference does is tested for this version. Other machines have no wheel.
        "ffbpe==0.1.10; (sys_platform == 'linux' and platform_machine == 'x86_64') or platform_machine == 'arm64'",
        "gigatoken==0.10.0",  # where its ids differ from the reference's is measured for this version
        "google-cloud-storage>=3",
        "google-re2>=1.1",
        "huggingface-hub>=1.31",
        "icu4py>=1.2,<2",
        "idna>=3.7",
        "isal>=1.8",
        "jinja2>=3.1.6",  # earlier sandboxes can be escaped
        "msgspec>=0.20",
        "numpy>=2",
        "py3langid>=0.4,<0.5",  # transforms/steps/detector.py lists its tags, and overrides one of its methods
        "pyarrow>=24",
        "pyyaml>=6",
        "requests>=2.32",
        "resiliparse>=2.1,<2.2",  # it decides a page's text, and what makes it slow is measured for this version
        "rich>=14",
        "smart-open>=10,<11",
        "tenacity>=9",
        "tokenizers>=0.23,<0.24",  # 1.0 has no trainers; see also gigatoken
        "tokie==0.1.4",  # as for gigatoken
        "w3lib>=2.6",  # decodes a page as browsers do
        "warcio>=1.8",
        "xxhash>=3.5",
    ],
    extras_require={
        "fasttext": ["fasttext-community>=0.11"],
        "perplexity": ["torch", "transformers>=5"],
        "slurm": ["dask>=2026.1", "distributed>=2026.1"],
        "trafilatura": ["trafilatura>=2"],
        "words-segmentation": ["words-segmentation"],
    },
)
