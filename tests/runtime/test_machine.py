import pytest

from layerscope.runtime.machine import cpu_quota

V1 = "sys/fs/cgroup/cpu/cpu.cfs_"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, None),
        ({"sys/fs/cgroup/cpu.max": "max 100000\n"}, None),
        ({"sys/fs/cgroup/cpu.max": "150000 100000\n"}, 1.5),
        (
            {"sys/fs/cgroup/pod/app/cpu.max": "400000 100000", "sys/fs/cgroup/pod/cpu.max": "50000 100000"},
            0.5,
        ),
        ({"sys/fs/cgroup/other/cpu.max": "50000 100000"}, None),
        ({f"{V1}quota_us": "200000\n", f"{V1}period_us": "100000\n"}, 2),
        ({f"{V1}quota_us": "-1\n", f"{V1}period_us": "100000\n"}, None),
    ],
)
def test_the_quota_is_the_tightest_of_the_processs_control_groups(tmp_path, files, cores):
    for name, text in (files | {"proc/self/cgroup": "3:cpu,cpuacct:/pod/app\n0::/pod/app\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores
