"""A plugin with no package. A job's payload says what its run sends, and each failure is a line of `failures`."""

import json
import os
import socket
import struct

connection = socket.create_connection(("127.0.0.1", int(os.environ["WORKROLE_PLUGIN_PORT"])))
connection.sendall(os.environ["WORKROLE_PLUGIN_KEY"].encode())
incoming = connection.makefile("rb")


def send(**message):
    text = json.dumps(message).encode()
    connection.sendall(struct.pack("<I", len(text)) + text)


def run(id, payload):
    if payload == "crash":
        os._exit(3)
    elif "ask" in payload:
        send(ask={"id": id, "ask": id, "request": payload["ask"]})
    elif "end" in payload:
        send(end={"id": id, **payload["end"]})


while head := incoming.read(4):
    [(kind, body)] = json.loads(incoming.read(*struct.unpack("<I", head))).items()
    if kind == "hello":
        works = [{"name": name, "kind": "queue", "template": False, "options": {}} for name in ("do", "unbuilt")]
        send(manifest={"needs": 3, "works": works, "on_failure": True})
    elif kind == "prepare" and body["name"] == "unbuilt":
        send(end={"id": body["id"], "how": "failed", "error": "no model"})
    elif kind == "run":
        run(body["id"], body["payload"])
    elif kind == "answer":
        send(end={"id": body["ask"], "how": "done", "result": body["answer"]})
    elif kind == "cancel":
        send(end={"id": body["id"], "how": "cancelled"})
    elif kind == "failure":
        with open("failures", "a") as failures:
            print(json.dumps(body), file=failures)
        send(heard={"id": body["id"]})
    else:
        send(end={"id": body["id"], "how": "done"})
