"""A connector in Python, because one action needs several requests."""

from typing import Any

from agent_reach import ActionResult, BaseConnector, Context

BUSINESS_URL = "http://127.0.0.1:9000"


class StockLevel(BaseConnector):
    name = "stock.level"
    version = "1.0.0"
    description = "Units on hand for one SKU, over all warehouses. Does not reserve stock."
    effect = "read"
    required_scopes = ["stock.read"]
    input_schema = {
        "type": "object",
        "properties": {"sku": {"type": "string", "description": "Such as A-1"}},
        "required": ["sku"],
    }
    output_schema = {"type": "object", "properties": {"units": {"type": "integer"}}}

    async def execute(self, ctx: Context, params: dict[str, Any]) -> ActionResult:
        key = await ctx.get_credential("office")
        if not key:
            return ActionResult.fail(status_code=503, message="No office credential", no_effect=True)
        units = 0
        for warehouse in ("north", "south"):
            async with ctx.http.get(
                f"{BUSINESS_URL}/stock/{warehouse}", params={"sku": params["sku"]}, headers={"X-Api-Key": key}
            ) as response:
                if response.status != 200:
                    return ActionResult.fail(status_code=response.status, message=await response.text())
                units += (await response.json())["units"]
        return ActionResult.success(data={"units": units})
