import apache_beam as beam
import pytest
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

import tokenloom
from tests.helpers import reference, write_jsonl
from tokenloom.beam import Chunk, Count, Document, Read, Segment, Tokenize


def pipeline():
    return beam.Pipeline(FnApiRunner(), PipelineOptions([]))


@pytest.mark.long
def test_read_chunk_segment_tokenize_and_count(tmp_path, bpe):
    data = write_jsonl(tmp_path / "web.jsonl", [{"body": "one  two\nthree", "n": 7}, {"body": "", "n": 8}])
    encode, labels = reference(bpe), {"source": "web", "id": 7, "language": "en"}
    with pipeline() as p:
        documents = p | Read(data, text_field="body", id_field="n", language="en")
        expected = [
            Document(text="one  two\n", words=["one  ", "two\n"], input_ids=encode("one  two\n"), **labels),
            Document(text="three", chunk=1, words=["three"], input_ids=encode("three"), **labels),
        ]
        assert_that(documents | Chunk(2) | Segment() | Tokenize(bpe), equal_to(expected))
        totals = tokenloom.count(data, text_field="body", tokenizer=bpe).totals
        assert_that(documents | Count(bpe), equal_to([totals]), label="counts")


def test_plain_strings_cut_by_tokens(bpe):
    ids = reference(bpe)(text := "the class of an object is a value")
    with pipeline() as p:
        chunks = p | beam.Create([text]) | Chunk(3, unit="tokens", tokenizer=bpe, drop_remainder=True)
        expected = [ids[start : start + 3] for start in range(0, len(ids) - 2, 3)]
        assert_that(chunks | beam.Map(lambda chunk: chunk.input_ids), equal_to(expected))


def test_a_signed_url_is_read_and_is_nowhere_in_the_graph(web):
    from apache_beam.internal import pickler
    from apache_beam.portability.api import beam_runner_api_pb2

    url = web.put("a.jsonl", b'{"text": "a"}\n').replace("://", "://me:hunter2@") + "?signature=hunter2"
    with pipeline() as p:
        assert_that(p | Read(url) | beam.Map(lambda document: document.text), equal_to(["a"]))
    assert web.requests[-1].query == {"signature": "hunter2"}
    specs = [each.spec for each in p.to_runner_api().components.transforms.values() if "pardo" in each.spec.urn]
    steps = [beam_runner_api_pb2.ParDoPayload.FromString(spec.payload).do_fn.payload for spec in specs]
    graph = b"".join(cloudpickle.dumps(pickler.loads(step)) for step in steps if step)
    assert b"/a.jsonl" in graph and b"hunter2" not in graph + p.to_runner_api().SerializeToString()


def test_a_worker_elsewhere_says_why_it_cannot_read_a_signed_url(web, monkeypatch):
    with pytest.raises(Exception, match="kept out of the job"), pipeline() as p:
        p | Read(web.put("a.jsonl", b'{"text": "a"}\n') + "?signature=hunter2")
        monkeypatch.setattr("transforms.secret_urls._kept", {})
