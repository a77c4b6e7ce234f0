"""What `torch.ao.quantization` makes in eager and FX mode."""

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized
from torch.ao.quantization import quantize_fx
from torch.nn import functional

import tegula
from comparing import Lambda, assert_close, bits_a_weight, check, compile_

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

ops = torch.ops.quantized
STEP = 0.05


def dynamic(model, config=quantization.default_dynamic_qconfig):
    return quantization.quantize_dynamic(nn.Sequential(model).eval(), {type(model): config})[0]


DYNAMIC_CONFIGS = {
    "per tensor": quantization.default_dynamic_qconfig,
    "per channel": quantization.per_channel_dynamic_qconfig,
    "float16": quantization.float16_dynamic_qconfig,
}


@pytest.mark.parametrize("config", DYNAMIC_CONFIGS)
def test_dynamic_linear(config):
    model = dynamic(nn.Linear(32, 24), DYNAMIC_CONFIGS[config])
    x = torch.randn(3, 5, 32)
    inputs = [x, x[:1].abs(), -x[:2].abs(), x * 1e-4, x * 0, x[:0]]
    check(model, *((each,) for each in inputs), dynamic={0: ("batch",)}, tolerance=1e-5)


def test_dynamic_linear_stays_narrow():
    model = dynamic(nn.Linear(1024, 1024))
    assert bits_a_weight(compile_(model, torch.randn(1, 1024))) < 8.1


@pytest.mark.parametrize(
    ("kind", "config"), [(nn.LSTM, "per tensor"), (nn.GRU, "per channel"), (nn.LSTM, "float16")]
)
def test_dynamic_recurrent_layers(kind, config):
    layer = kind(8, 16, num_layers=2, bidirectional=True, batch_first=True)
    calls = [(torch.randn(2, length, 8),) for length in (5, 1)]
    check(dynamic(layer, DYNAMIC_CONFIGS[config]), *calls, dynamic={0: (None, "length")})


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_dynamic_cells(kind):
    state = torch.randn(3, 16)
    check(
        dynamic(kind(8, 16)), (torch.randn(3, 8), (state, -state) if kind is nn.LSTMCell else state)
    )


TABLE_CONFIGS = {
    8: quantization.float_qparams_weight_only_qconfig,
    4: quantization.float_qparams_weight_only_qconfig_4bit,
}


@pytest.mark.parametrize("bits", TABLE_CONFIGS)
def test_embedding(bits):
    model = dynamic(nn.Embedding(2048, 512), TABLE_CONFIGS[bits])
    indices = torch.randint(2048, (7,))
    compiled = compile_(model, indices)
    # The module itself reads a 4-bit table as if it had 8 bits.
    look_up = ops.embedding_4bit if bits == 4 else ops.embedding_byte
    assert_close(compiled(indices), look_up(model._packed_params._packed_weight, indices))
    assert bits_a_weight(compiled) < bits + 0.2


@pytest.mark.parametrize("bits", TABLE_CONFIGS)
def test_embedding_bag(bits):
    model = dynamic(
        nn.EmbeddingBag(20, 8, mode="sum", include_last_offset=True), TABLE_CONFIGS[bits]
    )
    check(model, (torch.randint(20, (7,)), torch.tensor([0, 3, 3, 7]), torch.rand(7)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.quantize, self.dequantize = quantization.QuantStub(), quantization.DeQuantStub()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.skip = quantized.FloatFunctional()
        self.pool = nn.Sequential(nn.MaxPool2d(2), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(2))
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(32, 10))

    def forward(self, x):
        x = self.stem(self.quantize(x))
        x = self.pool(self.skip.add(x, self.depthwise(x)))
        return self.dequantize(self.head(x.reshape(x.size(0), -1)))


def in_eager_mode(model, x):
    model.qconfig = quantization.get_default_qconfig("x86")
    observed = quantization.prepare(model)
    observed(x)
    return quantization.convert(observed)


def in_fx_mode(model, x, convert=quantize_fx.convert_fx):
    observed = quantize_fx.prepare_fx(model, quantization.get_default_qconfig_mapping("x86"), (x,))
    observed(x)
    return convert(observed)


def fused_in_eager_mode(model, x):
    return in_eager_mode(quantization.fuse_modules(model, ["stem.0", "stem.1", "stem.2"]), x)


def as_reference(model, x):
    return in_fx_mode(model, x, quantize_fx.convert_to_reference_fx)


def check_to_a_step(model, *inputs, **options):
    """A few results may be a step off: PyTorch's own kernels differ in how they round a tie."""
    compiled = compile_(model, inputs[0], **options)
    for x in inputs:
        expected = model(x).detach()
        step = expected.unique().diff().min()
        errors = (torch.from_numpy(compiled(x)) - expected).abs() / step
        assert errors.max() < 1.01
        assert errors.mean() < 0.1


@pytest.mark.parametrize("convert", [in_eager_mode, fused_in_eager_mode, in_fx_mode, as_reference])
def test_static_network(convert):
    x = torch.randn(16, 3, 12, 12)
    model = convert(Block().eval(), x)
    check_to_a_step(model, x, x[:9], dynamic={0: ("batch",)})


def test_static_convolution_stays_narrow():
    x = torch.randn(1, 256, 4, 4)
    model = in_eager_mode(quantization.QuantWrapper(nn.Conv2d(256, 512, 3)).eval(), x)
    assert bits_a_weight(compile_(model, x), 256 * 512 * 9) < 8.1


LAYERS = {
    "conv1d": (lambda: nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2), (2, 4, 20)),
    "conv3d": (lambda: nn.Conv3d(4, 6, 2, bias=False), (2, 4, 4, 4, 4)),
    "reflected": (lambda: nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"), (2, 4, 6, 6)),
    "transposed1d": (lambda: nn.ConvTranspose1d(4, 6, 3, 2, 1, 1), (2, 4, 9)),
    "transposed2d": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1), (2, 4, 5, 5)),
    "layer_norm": (lambda: nn.LayerNorm(16), (9, 16)),
    "group_norm": (lambda: nn.GroupNorm(2, 4), (2, 4, 6, 6)),
    "instance_norm": (lambda: nn.InstanceNorm2d(4, affine=True), (2, 4, 6, 6)),
    "hardswish": (nn.Hardswish, (9, 16)),
    "elu": (lambda: nn.ELU(0.7), (9, 16)),
    "leaky_relu": (lambda: nn.LeakyReLU(0.13), (9, 16)),
    "relu6": (nn.ReLU6, (9, 16)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_static_layers(name):
    make, shape = LAYERS[name]
    x, model = torch.randn(shape), quantization.QuantWrapper(make()).eval()
    model.qconfig = quantization.default_qconfig
    observed = quantization.prepare(model)
    observed(x)
    check_to_a_step(quantization.convert(observed), x)


def written_in_place(x):
    alias = x.view(-1)
    functional.hardtanh(x, -1, 2, inplace=True)
    x.relu_()
    return alias


FUNCTIONS = {
    "shapes": lambda x: x.permute(0, 2, 3, 1)[:, 1:].flatten(1).chunk(2, 1)[1].contiguous(),
    "max_pool": lambda x: functional.max_pool2d(x, 3, 2, 1),
    "avg_pool": lambda x: functional.avg_pool2d(x, 2),
    "mean": lambda x: x.mean((2, 3)),
    "nearest": lambda x: functional.interpolate(x, scale_factor=2.0),
    "pad": lambda x: functional.pad(x, (1, 2), value=0.5),
    "cat": lambda x: torch.cat([x, x.relu()], 1),
    "quantized cat": lambda x: ops.cat([x, torch.sigmoid(x)], 1, 0.031, 100),
    "tanh": torch.tanh,
    "hardsigmoid": functional.hardsigmoid,
    "gelu": functional.gelu,
    "mul": lambda x: ops.mul(x, x, 0.031, 3),
    "matmul": lambda x: ops.matmul(x, x, 0.11, 120),
    "softmax": lambda x: ops.softmax(x, 1, 1 / 256, 0),
    "add a little": lambda x: ops.add_scalar(x, 1.0),
    "add much": lambda x: ops.add_scalar(x, 20.0),
    "subtract much": lambda x: ops.add_scalar(x, -20.0),
    "negate": lambda x: ops.mul_scalar(x, -3.0),
    "in place": written_in_place,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_quantized_tensors(name):
    def model(x):
        return FUNCTIONS[name](torch.quantize_per_tensor(x, STEP, 100, torch.quint8)).dequantize()

    check_to_a_step(Lambda(model), torch.randn(4, 8, 6, 6) * 2)


def test_model_is_left_as_it_was():
    x = torch.randn(2, 3, 8, 8)
    model = in_fx_mode(Block().eval(), x)
    expected, names = model(x), (list(model.state_dict()), dict(model.named_modules()))
    compile_(model, x)
    with pytest.raises(tegula.Error):
        compile_(model, x[0])
    assert (list(model.state_dict()), dict(model.named_modules())) == names
    assert torch.equal(model(x), expected)


def as_bytes(x):
    return torch.quantize_per_tensor(x, STEP, 0, torch.quint8)


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (as_bytes, torch.ones(2), "a result cannot be a quantized tensor"),
        (torch.dequantize, as_bytes(torch.ones(2)), "an argument cannot be a quantized tensor"),
        (lambda x: as_bytes(x).sort()[1], torch.ones(2), "sort is not supported on quantized"),
        (quantized.dynamic.Conv1d(2, 2, 1), torch.ones(1, 2, 2), "conv1d_dynamic is not supported"),
        (
            nn.Sequential(Lambda(as_bytes), quantized.PReLU(STEP, 0)),
            torch.ones(2),
            "quantized::prelu is not supported",
        ),
        (
            lambda x: torch.quantize_per_tensor(x, STEP, 0, torch.quint4x2).dequantize(),
            torch.ones(2),
            "quantized type torch.quint4x2",
        ),
    ],
)
def test_refusals(model, x, message):
    with pytest.raises(tegula.InputError, match=message):
        compile_(model, x)
