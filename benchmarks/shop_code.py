"""The benchmark's read, as a Python connector."""

from typing import Any
from urllib.parse import quote

from agent_reach import ActionResult, BaseConnector, Context


class Customer(BaseConnector):
    name = "customer.code"
    version = "1.0.0"
    description = "Look up one customer's name and level by id."
    effect = "read"
    input_schema = {
        "type": "object",
        "properties": {"customer_id": {"type": "string"}},
        "required": ["customer_id"],
    }
    output_schema = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "level": {"type": "string"}},
    }

    async def execute(self, ctx: Context, params: dict[str, Any]) -> ActionResult:
        headers = {"Authorization": f"Bearer {await ctx.get_credential('shop')}"}
        url = f"UPSTREAM_URL/customers/{quote(params['customer_id'], safe='')}"
        async with ctx.http.get(url, headers=headers, raise_for_status=True) as response:
            return ActionResult.success(data=await response.json())
