"""A model's download behind a proxy with a rate limit, and the owner's changes to its files afterwards."""

import json

import pytest
from lab.mirrors.models import MODEL

from tests.support.faults import said

# The only way to port 7099, where nothing listens. It is rate limited at the first request for the weights.
PROXY = """
import os, shutil, urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Proxy(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_error(405)

    def do_GET(self):
        if self.path.endswith(".safetensors") and "Range" not in self.headers and not os.path.exists("/run/limited"):
            open("/run/limited", "w").close()
            self.send_response(429)
            self.send_header("RateLimit", '"resolvers";r=0;t=20')
            return self.end_headers()
        ranged = {"Range": self.headers["Range"]} if "Range" in self.headers else {}
        with urllib.request.urlopen(urllib.request.Request(self.path.replace(":7099", ":7080"), None, ranged)) as got:
            self.send_response(got.status)
            for name in ("Content-Length", "Content-Type"):
                self.send_header(name, got.headers[name])
            self.end_headers()
            shutil.copyfileobj(got, self.wfile)

server = ThreadingHTTPServer(("127.0.0.1", 7081), Proxy)
if not os.fork():
    server.serve_forever()
"""


@pytest.mark.extended
def test_a_model_arrives_through_the_hosts_proxy_and_is_then_the_owners_to_change(rigs):
    rig = rigs.provisioned()
    rig.run("cat >/run/proxy.py && systemd-run --service-type=forking python3 /run/proxy.py", stdin=PROXY)
    rig.run("echo http_proxy=http://127.0.0.1:7081 >>/etc/environment")
    mirrors = {**rig.folder.load().variables["rig_mirrors"], "https://huggingface.co/": "http://127.0.0.1:7099/models/"}
    settings = {"rig_serve_model": MODEL, "rig_serve_context": 512, "rig_mirrors": mirrors}

    def serve():
        return rig.play("site.yml", settings, ["--tags", "serve,gateway"]).succeeded()

    serve()
    assert "HTTP Error 429" in rig.run("journalctl --unit=gpurig-fetch")

    folder = rig.run(f"echo /var/lib/gpurig/models/{MODEL}/*").strip()
    edited = json.dumps({**json.loads(rig.run(f"cat {folder}/config.json")), "rope_theta": 500000})
    rig.run(f"cat >{folder}/config.json", stdin=edited)
    rig.run(f"cd {folder}; echo earlier >tokenizer.json.changed; echo '{{\"cut\": ' >tokenizer.json")
    before = rig.run("systemctl show --property=InvocationID gpurig-serve@main-0")
    mended = serve()
    assert rig.run(f"cat {folder}/config.json") == edited
    assert rig.run(f"cd {folder}; cat tokenizer.json.changed tokenizer.json.changed.2") == 'earlier\n{"cut": \n'
    assert json.loads(rig.run(f"cat {folder}/tokenizer.json"))["model"]
    assert "config.json is served with your edit" in said(mended)
    assert "tokenizer.json.changed.2 differed from the published file" in said(mended)
    assert rig.run("systemctl show --property=InvocationID gpurig-serve@main-0") != before
    assert serve().changed == 0
