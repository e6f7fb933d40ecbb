import os
import socket

import pytest
import torch
import torch.distributed as dist
from helpers import micro_f1

from pyg_danrl import DANRLANE


def train_rank(rank, data, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # The loopback interface.
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(rank)
    DANRLANE(data, 16).fit(distributed=True).save(folder / f"joint{rank}.pt")
    staged = DANRLANE(data, 16).fit(3, alternate=True, distributed=True)
    staged.save(folder / f"staged{rank}.pt")
    dist.destroy_process_group()


def test_two_ranks_agree_and_match_one_process(data, tmp_path):
    torch.multiprocessing.start_processes(train_rank, (data, tmp_path), nprocs=2)
    for name in ("staged", "joint"):
        first, second = (DANRLANE.load(tmp_path / f"{name}{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
        assert first.history != second.history  # Each saw its own nodes.
    single = DANRLANE(data, 16).fit()
    assert micro_f1(first(), data.y) == pytest.approx(micro_f1(single(), data.y), abs=0.02)
    losses = [sum(step["loss"] for step in m.history[-10:]) for m in (first, single)]
    assert losses[0] == pytest.approx(losses[1], rel=0.1)


def test_distributed_needs_a_process_group(data):
    with pytest.raises(RuntimeError, match="torchrun"):
        DANRLANE(data, 8).fit(distributed=True)
