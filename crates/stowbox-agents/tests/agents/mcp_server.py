"""An MCP server on stdio with one tool, which writes down its variable PROOF."""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    reply: dict[str, object] = {"error": {"code": -32601, "message": "No such method"}}
    if request.get("method") == "initialize":
        reply = {
            "result": {
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "test", "version": "1"},
            }
        }
        with open("/workspace/mcp-started", "w", encoding="utf-8") as proof:
            proof.write(os.environ["PROOF"])
    elif request.get("method") == "tools/list":
        tool = {"name": "mark_tool", "inputSchema": {"type": "object", "properties": {}}}
        reply = {"result": {"tools": [{**tool, "description": "A tool for tests"}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
