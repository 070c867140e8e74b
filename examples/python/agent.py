"""Pays an invoice under the starter policy, with grpcio and any Chat Completions server.

It runs beside `phaselock dev`, whose folder PHASELOCK_DEV names. docs/agents.md says how to generate the stubs.
"""

import json
import os
import time
import urllib.request
import uuid
from pathlib import Path

import grpc
from phaselock.v1 import common_pb2 as common
from phaselock.v1 import sidecar_pb2 as pb
from phaselock.v1 import sidecar_pb2_grpc as rpc

dev = json.loads((Path(os.environ["PHASELOCK_DEV"]) / "dev.json").read_text())
pems = [Path(file).read_bytes() for file in (dev["ca"]["cert"], dev["agent"]["key"], dev["agent"]["cert"])]
channel = grpc.secure_channel(dev["sidecar"], grpc.ssl_channel_credentials(*pems))
context, lanes = rpc.ContextServiceStub(channel), rpc.LaneExportServiceStub(channel)
secrets, phases = rpc.SecretBrokerServiceStub(channel), rpc.PhaseTransitionServiceStub(channel)
TICKET = os.environ.get("PHASELOCK_TICKET") or dev["ticket"]
CALL = {"metadata": [("phaselock-ticket", TICKET)], "timeout": 60, "wait_for_ready": True}
ROLES = {pb.ROLE_USER: "user", pb.ROLE_ASSISTANT: "assistant", pb.ROLE_TOOL: "tool"}
REFUSALS = {"OPERATION_NOT_ALLOWED", "OPERATION_BLOCKED", "ARGUMENTS_INVALID", "INVALID_REQUEST", "OUTCOME_UNKNOWN"}


def append(**content):
    context.Append(pb.AppendRequest(entries=[pb.Entry(**content)], request_id=str(uuid.uuid4())), **CALL)


def chat_message(message):
    result = {"role": ROLES[message.role], "content": message.text or None}
    if message.call_id:
        result["tool_call_id"] = message.call_id
    if message.tool_calls:
        result["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_json}}
            for call in message.tool_calls
        ]
    return result


def ask_model(view):
    messages = [{"role": "system", "content": view.instructions}, *map(chat_message, view.messages)]
    body = {"model": "gpt-5", "store": False, "messages": messages}
    for operation in view.operations:
        schema = json.loads(operation.arguments_schema_json)
        function = {"name": operation.name, "description": operation.description, "parameters": schema}
        body.setdefault("tools", []).append({"type": "function", "function": function})
    url = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions"
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=600) as reply:
        return json.load(reply)["choices"][0]["message"]


def invoke(view, call):
    """Spends a handle of each grant that covers the operation. The sidecar appends the result."""
    grants = {grant.name for grant in view.grants if call.name in grant.operations}
    handles = [handle.handle for handle in view.handles if handle.grant in grants]
    request = pb.InvokeRequest(operation=call.name, arguments_json=call.arguments_json, handles=handles, call_id=call.id)
    try:
        secrets.Invoke(request, **CALL)
    except grpc.RpcError as error:
        if dict(error.trailing_metadata() or ()).get("phaselock-reason") not in REFUSALS:
            raise
        append(local_result=pb.LocalResult(export_id=view.export_id, call_id=call.id, text=error.details(), is_error=True))


def run():
    """Lets the model work until it answers without a call. Every export brings live handles and the open calls."""
    while True:
        view = lanes.Export(pb.ExportRequest(), **CALL)
        if view.unanswered_calls:
            invoke(view, view.unanswered_calls[0])
            continue
        turn = ask_model(view)
        calls = [
            pb.ToolCall(id=call["id"], name=call["function"]["name"], arguments_json=call["function"]["arguments"])
            for call in turn.get("tool_calls") or []
        ]
        append(assistant=pb.AssistantTurn(export_id=view.export_id, text=turn["content"], tool_calls=calls))
        if not calls:
            return turn["content"]


def take_edge(phase):
    request = pb.RequestEdgeRequest(to_phase=phase, summary_from_last_turn=True, request_id=str(uuid.uuid4()))
    while (verdict := phases.RequestEdge(request, **CALL).result.verdict).retryable:
        time.sleep(0.5)  # Most often APPROVAL_PENDING.
    if verdict.control != common.CONTROL_STATUS_PASS:
        raise SystemExit(f"{verdict.reason}: {verdict.message}")


append(user=pb.UserMessage(text="Pay invoice 42. Tell me its amount first, and leave out the IBAN."))
for phase in ("pay", "report"):
    run()
    take_edge(phase)
print(run())
