import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks.prediction import published
from benchmarks.prediction.published import Row, product_graph
from ridgefuse.costmodel.timing import Unpriced, estimate, moved_bytes
from ridgefuse.passes.options import Options
from ridgefuse.passes.pipeline import make_plan
from ridgefuse.target.builtin import builtin_names, builtin_target, datasheets
from ridgefuse.target.device import DeviceInfo, Identity
from ridgefuse.target.generic import software_target
from ridgefuse.target.schema import Counts

GPU = builtin_target("h100")
targets = st.sampled_from(builtin_names()).map(builtin_target)
kernels = st.builds(
    Counts,
    instructions=st.dictionaries(st.sampled_from(["fma", "alu", "load.storage4"]), st.floats(1, 1e5)),
    workgroups=st.integers(1, 5000),
    invocations=st.sampled_from([32, 64, 128]),
    registers=st.integers(12, 400),
    shared_bytes=st.integers(0, 16 << 10),
    traffic=st.lists(st.tuples(st.floats(64, 1e9), st.floats(-1, 1e9)), max_size=3).map(tuple),
)


def multiply_adds(workgroups, registers=32):
    return Counts({"fma": 1e6}, workgroups, 256, registers, 0, ())


@given(kernels, targets)
def test_asking_for_more_never_takes_less_time(counts, target):
    heavier = [
        replace(counts, instructions=counts.instructions | {"special": 100}),
        replace(counts, workgroups=2 * counts.workgroups),
        replace(counts, registers=counts.registers + 40),
        replace(counts, shared_bytes=counts.shared_bytes + 8192),
        replace(counts, traffic=(*counts.traffic, (1e6, -1))),
    ]
    assert min(estimate(each, target).ms for each in heavier) >= estimate(counts, target).ms * (1 - 1e-9)


@given(kernels, targets)
def test_the_time_lies_between_full_overlap_and_none(counts, target):
    time = estimate(counts, target)
    busy_ms = time.ms - time.dispatch_ms
    assert max(time.issue_ms, time.memory_ms) * 0.999 <= busy_ms <= (time.issue_ms + time.memory_ms) * 1.001
    assert 0 < time.occupancy <= 1
    assert 0 < time.filled <= 1


def test_one_workgroup_past_a_wave_costs_a_whole_wave():
    one, full, over = (estimate(multiply_adds(n), GPU).issue_ms for n in (1, 132, 133))
    assert one == full == pytest.approx(over / 2)


def test_multiply_adds_alone_run_at_the_roof_until_registers_spill():
    roof_ms = 1e3 * 2e6 * 256 * 1320 / GPU.roofs.flops_per_second["fp32"]
    assert estimate(multiply_adds(1320), GPU).ms == pytest.approx(roof_ms, rel=0.01)
    assert estimate(multiply_adds(1320, registers=320), GPU).ms > 2 * roof_ms


def test_only_an_activation_that_fits_can_be_warm():
    counts = replace(multiply_adds(1), traffic=((1e6, 1e6),))
    assert list(moved_bytes(counts, GPU.roofs, warm=True)) == [1e6, 0]
    assert list(moved_bytes(replace(counts, traffic=((1e9, 1e9),)), GPU.roofs, warm=True)) == [0, 1e9]
    assert list(moved_bytes(replace(counts, traffic=((1e6, -1),)), GPU.roofs, warm=True)) == [0, 1e6]
    assert list(estimate(counts, GPU).memory_terms_ms) == ["memory"]


def test_an_unpriced_class_is_never_free():
    older = replace(GPU, costs_ns={name: ns for name, ns in GPU.costs_ns.items() if name != "fma"})
    with pytest.raises(Unpriced, match="fma"):
        estimate(multiply_adds(1), older)


@settings(max_examples=20)
@given(st.sampled_from(builtin_names()), st.tuples(*[st.sampled_from([1, 12, 96, 200])] * 4))
def test_a_product_is_never_predicted_under_the_floor(name, sizes):
    row = Row(*sizes, 0)
    plan = make_plan(product_graph(row), builtin_target(name), Options())
    assert sum(kernel.ms for kernel in plan.kernels) >= datasheets()[name].floor_ms(
        row.flops, row.moved_bytes
    )


@pytest.mark.parametrize("name", builtin_names())
def test_gpus_use_shared_memory_for_a_large_product_unless_it_is_slower_than_their_cache(name):
    plan = make_plan(product_graph(Row(1, 2048, 2048, 2048, 0)), builtin_target(name), Options())
    skeleton = max(plan.kernels, key=lambda kernel: kernel.ms).choice.schedule.skeleton
    assert skeleton == "shared" or datasheets()[name].shared_in_cache


@pytest.mark.parametrize(("tflops", "status"), [(16, 0), (1, 1)])
def test_the_benchmark_passes_only_times_near_its_predictions(tmp_path, tflops, status):
    lines = [f"a100,8,{n},{n},{n},{16 * n**3 / tflops / 1e9}" for n in (512, 1024, 2048)]
    (tmp_path / "matmul.csv").write_text("\n".join(["device,batch,m,n,k,latency_ms", *lines]))
    assert published.main([str(tmp_path)]) == status


@pytest.mark.parametrize(("units", "workgroups", "others"), [(1, 4, 0), (2, 2, 1), (2, 3, 0.5), (16, 16, 15)])
def test_waking_other_units_costs_no_more_than_doing_their_work(units, workgroups, others):
    target = software_target(DeviceInfo(Identity("cpu", "software")), units)
    short, long = (
        estimate(Counts({"fma": times}, workgroups, 8, 16, 0, ()), target).issue_terms_ms
        for times in (10, 1e7)
    )
    assert short.pop("start.units", 0) == pytest.approx(others * sum(short.values()))
    assert long.get("start.units", 0) == pytest.approx(target.costs_ns["start.units"] / 1e6 if others else 0)
