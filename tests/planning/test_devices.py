import pytest

from budgetlm.runtime.devices import GPU_UTILISATION, GPUS, ceiling_flops_per_s, named_device


@pytest.mark.parametrize(
    ("name", "tflops"),
    [
        ("Tesla T4", 65),
        ("Tesla V100S-PCIE-32GB", 130),
        ("NVIDIA GeForce RTX 3090 Ti", 160),
        ("NVIDIA A10", 125),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA L4", 121),
        ("NVIDIA L40", 362),
        ("NVIDIA H100 PCIe", 990),
        ("NVIDIA GH200 480GB", 990),
        ("NVIDIA GeForce RTX 4090", 2500),
        ("Quadro T400", 2500),
    ],
)
def test_a_gpu_has_the_ceiling_of_its_family_or_else_of_any_gpu(name, tflops):
    assert ceiling_flops_per_s("cuda", name, threads=8) == pytest.approx(1.1e12 * tflops)


def test_no_gpu_is_rated_above_its_ceiling():
    for key, gpu in GPUS.items():
        rated = named_device(key).flops_per_s / GPU_UTILISATION
        assert rated < ceiling_flops_per_s("cuda", gpu.name, threads=1), key
