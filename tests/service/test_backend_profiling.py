import math
import threading

import pytest

import layerscope as ls
from layerscope.errors import UsageError
from layerscope.protocol.messages import Entity, Event, EventClass, Label, Relationship, RelationshipKind
from layerscope.runtime.runtime import Runtime
from layerscope.service.messages import DirectoryChanged, Reading, TimelineCommit

from support.backends import Listener, Meter, eventually, registry_of

HOUR_US = 3600 * 10**6


@pytest.fixture
def meter():
    return Meter()


@pytest.fixture
def service(meter):
    with Runtime(registry=registry_of(meter)) as runtime:
        yield runtime.service


def test_local_ids_map_to_global_uids_both_ways():
    class Mock(ls.Backend):
        id = "mock"

        def declare_counters(self, profiling):
            profiling.register_category("MockCounters")
            self.firsts = [
                profiling.register_counter("MockCounters", "Mock Counter One", "Some notional counter"),
                profiling.register_counter("MockCounters", "Mock Counter Two", "Another notional counter"),
                profiling.register_counter("MockCounters", "Mock MultiCore Counter", "Four cores", cores=4),
            ]
            self.profiling = profiling

    with ls.Runtime(registry=registry_of(mock := Mock(), second := Meter())):
        assert mock.firsts == [0, 1, 2]
        assert mock.profiling.uids == {0: 5, 1: 6, 2: 7, 3: 8, 4: 9, 5: 10}
        assert mock.profiling.ids == {5: 0, 6: 1, 7: 2, 8: 3, 9: 4, 10: 5}
        assert second.profiling.uids == {0: 11, 1: 12, 2: 13}


def test_a_backend_may_choose_its_ids_and_register_late(service, meter):
    service.attach(listener := Listener())
    profiling = meter.profiling
    assert profiling.register_counter("meter", "Chosen", "d", id=100, cores=2) == 100
    with pytest.raises(UsageError, match="local id 100"):
        profiling.register_counter("meter", "Overlapping", "d", id=99, cores=2)
    assert profiling.register_counter("meter", "Next", "d") == 102
    assert [profiling.uids[id] for id in (100, 101, 102)] == [8, 9, 10]
    eventually(lambda: any(each.directory.counter(10) for each in listener.of(DirectoryChanged)))


def test_a_backend_sees_the_status_of_its_counters(service, meter):
    service.attach(Listener()).select(20_000, [7, 5])
    service.flush()
    assert meter.profiling.status(1) == (1, 6, False, 0)
    assert meter.profiling.status(2) == (2, 7, True, 20_000)
    assert meter.profiling.active_counters() == [(0, 5, True, 20_000), (2, 7, True, 20_000)]
    with pytest.raises(UsageError, match="no counter 3"):
        meter.profiling.status(3)


def test_unasked_values_keep_their_time_and_go_only_where_selected(service, meter):
    service.attach(listener := Listener()).select(HOUR_US, [5, 6])
    eventually(lambda: listener.of(Reading))
    meter.profiling.report({0: 2.5, 1: math.nan, 2: 9}, time_ns=1234)
    eventually(lambda: len(listener.of(Reading)) == 2)
    assert listener.of(Reading)[1] == Reading(1234, {5: 2.5})
    with pytest.raises(UsageError, match="no counter 5"):
        meter.profiling.report({5: 1})


def test_timeline_messages_wait_for_their_own_threads_commit(service, meter):
    link, profiling = service.attach(listener := Listener()), meter.profiling
    profiling.entity()
    profiling.commit()
    link.set_timeline(True)
    entity, label = profiling.entity(), profiling.label("queue")
    other = threading.Thread(target=lambda: (profiling.entity(4256), profiling.commit()))
    other.start()
    other.join()
    link_guid = profiling.relationship("label", entity, label, profiling.static_guid("name"))
    event, kind = profiling.event(77, thread_id=8), profiling.event_class("full")
    profiling.commit()
    eventually(lambda: len(listener.of(TimelineCommit)) == 2)
    full = profiling.static_guid("full")
    assert [each.messages for each in listener.of(TimelineCommit)] == [
        (Entity(4256),),
        (
            Entity(entity),
            Label(label, "queue"),
            Relationship(RelationshipKind.LABEL, link_guid, entity, label, 0x909D3EEBF6BFCD62),
            Event(77, 8, event),
            Label(full, "full"),
            EventClass(kind, full),
        ),
    ]
    assert entity < link_guid < event < profiling.dynamic_guid() < 1 << 63
    with pytest.raises(UsageError, match="no 'owns' relationship"):
        profiling.relationship("owns", entity, label)


def test_static_guids_are_arm_nns():
    assert ls.BackendProfiling.static_guid("CpuRef") == 0x867C36F997E2B29C
    assert ls.BackendProfiling.static_guid("12345678") == 0x8C5B90A33A04DCA5


def test_a_backend_is_told_when_profiling_and_the_timeline_change(meter):
    with Runtime(registry=registry_of(meter)) as runtime:
        assert meter.profiling.enabled
        first, second = runtime.service.attach(Listener()), runtime.service.attach(Listener())
        first.set_timeline(True)
        first.set_timeline(True)
        second.set_timeline(True)
        first.set_timeline(False)
        runtime.service.flush()
        assert meter.profiling.timeline_enabled
        second.detach()
    assert not meter.profiling.enabled
    assert meter.told == [
        ("profiling", True), ("timeline", True), ("timeline", True), ("timeline", False),
        ("profiling", False),
    ]  # fmt: skip
