"""Telling by its words that a supposed read changes something. As a read it might happen twice."""

import re


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_READS = _set(
    "get list find search query fetch retrieve read show view return check describe lookup look count "
    "download preview is has can info status history detail details test validate"
)
_WRITES = _set(
    "activate add approve assign cancel clear confirm create deactivate del delete destroy disable "
    "disconnect dismiss enable erase execute flush insert invalidate kick kill logoff logout modify pay "
    "publish purge reboot regenerate reject remove rename resend reset restart restore revoke rotate save "
    "send shutdown signout submit subscribe suspend terminate toggle unassign unban unblock unfollow "
    "uninstall unlink unlock unpublish unsubscribe wipe withdraw"
)
# These are also nouns or adjectives, so they count only where nothing says that the operation reads.
_MAYBE_WRITES = _set(
    "accept archive ban charge close edit exchange import install invite lock mark move open pause push "
    "refresh refund register renew resume run set share start stop sync transfer trigger update upload"
)
# As in clearHistory and setStatus, where what follows would suggest a read.
_LEADING_WRITES = _WRITES | {"edit", "mark", "set", "update"}
# A GET is seldom named with these, but a tool is: write_file, git_commit.
_TOOL_WRITES = _set("append book commit drop merge patch place post put replace upsert write")
_ZH_READS = re.compile("获取|查询|查看|列表|详情|搜索|记录|历史|状态|统计|下载|检查")
_ZH_WRITES = re.compile(
    "删除|移除|撤销|撤回|注销|退出|登出|发送|取消|创建|新增|添加|修改|更新|重置|清空|清除|启用|禁用|停用"
    "|启动|停止|重启|提交|发布|执行|支付|退款|绑定|解绑|生成|设置|保存"
)


def writing_word(name: str, summary: str, path: str = "") -> str | None:
    """The word that makes an operation look like a write. `path` has no placeholders."""
    opening = [form for word in _words(summary)[:1] for form in (word, word.removesuffix("s"))]
    route, _, query = path.partition("?")
    steps = [words for step in route.split("/") if (words := _words(step))]
    last, named = steps[-1] if steps else [], _words(name)

    # A generator puts `get` before any GET's id, so a path that ends in a bare verb outweighs it.
    suspects = [*opening, *(last if len(last) == 1 else []), *_words(query)]
    says_it_reads = not _READS.isdisjoint(opening) or _ZH_READS.match(summary)
    for words in () if says_it_reads else (last, named):
        if words[1:] and words[0] in _LEADING_WRITES:
            return words[0]
        suspects += words if _READS.isdisjoint(words) else []
    if word := next((word for word in suspects if word in _WRITES), None):
        return word
    if _ZH_READS.search(summary):
        found = None if summary.endswith(("列表", "详情", "查询", "统计")) else _ZH_WRITES.match(summary)
        return found[0] if found else None
    if found := _ZH_WRITES.search(summary):
        return found[0]
    if not _READS.isdisjoint([*opening, *last, *named]):
        return None
    return next((word for word in (*opening, *named[:1], *last[-1:]) if word in _MAYBE_WRITES), None)


def writing_word_in_name(name: str) -> str | None:
    """For a tool, whose description is too free a text to judge by."""
    words = _words(name)
    ends = (*words[:1], *words[-1:]) if _READS.isdisjoint(words) else ()
    return writing_word(name, name) or next((word for word in ends if word in _TOOL_WRITES), None)


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]
