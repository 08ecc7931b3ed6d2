from agent_reach.server.heap import dense_regions


def region(start, size, resident, kind="rw-p 00000000 00:00 0 "):
    span = f"{start:x}-{start + size * 1024:x}"
    return f"{span} {kind}\nSize: {size:>8} kB\nKernelPageSize:  4 kB\nRss: {resident:>8} kB\nPss: 0 kB\n"


def test_only_large_private_regions_that_are_mostly_in_use_are_moved():
    smaps = [
        region(1 << 30, 30_000, 29_000, "rw-p 00000000 00:00 0        [heap]"),
        region(2 << 30, 8192, 40),
        region(3 << 30, 1024, 1024),
        region(4 << 30, 4096, 4096, "rw-s 00000000 00:00 0 "),
        region(5 << 30, 4096, 4096, "rw-p 00000000 fe:00 77       /usr/lib/some.so"),
        region(6 << 30, 4096, 4000),
    ]
    assert list(dense_regions("".join(smaps))) == [(1 << 30, 30_000 * 1024), (6 << 30, 4096 * 1024)]
