"""Small crawls, written by warcio."""

import io

from warcio.warcwriter import WARCWriter

HTML = "Content-Type: text/html; charset=utf-8"


def page(text, head=""):
    around = '<nav><a href="/">Home</a></nav>', "<footer>Imprint</footer><script>track()</script>"
    return f"<html><head><title>Title</title>{head}</head><body>{around[0]}<p>{text}</p>{around[1]}</body></html>"


def record(kind, content, url="https://a.example/", content_type="", packed=True, **headers):
    """The content is stored as it is given."""
    writer, named = WARCWriter(out := io.BytesIO(), gzip=packed), {k.replace("_", "-"): v for k, v in headers.items()}
    made = writer.create_warc_record(url, "resource", io.BytesIO(content), len(content), "x", warc_headers_dict=named)
    made.rec_headers.replace_header("WARC-Type", kind)
    made.content_type = content_type or f"application/http; msgtype={kind}"
    writer.write_record(made)
    return out.getvalue()


def response(body, *headers, status="200 OK", **more):
    head = "\r\n".join([f"HTTP/1.1 {status}", *(headers or [HTML]), "", ""])
    return record("response", head.encode() + (body.encode() if isinstance(body, str) else body), **more)


def crawl(texts):
    """As Common Crawl has it: each page between its request and its metadata."""
    records = [record("warcinfo", b"software: test\r\n", content_type="application/warc-fields")]
    for number, text in enumerate(texts):
        url = f"https://a.example/{number}"
        records += [record("request", b"GET / HTTP/1.1\r\n\r\n", url), response(page(text), url=url)]
        records += [record("metadata", b"fetchTimeMs: 1\r\n", url, "application/warc-fields")]
    return b"".join(records)
