"""One test for each function of `keras_private`, so that a Keras that has moved fails by name."""

import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers, ops

import tfp_uq
from tfp_uq.layers import keras_private

X = np.array([[1.0, -2.0, 3.0]], "float32")


class Wrapper(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        return self.inner(x)


class Witness(layers.Layer):
    def __init__(self, note):
        super().__init__()
        self.note = note

    def call(self, x, training=False):
        self.note(self, training)
        return x


def test_calls_of():
    inputs, dense = keras.Input((3,)), layers.Dense(3)
    first = dense(inputs)
    second = dense(first)
    total = ops.add(first, second)
    calls = list(keras_private.calls_of(keras.Model(inputs, layers.Dropout(0.5)(total, training=True))))
    assert [type(call.operation).__name__ for call in calls] == ["Dense", "Dense", "Add", "Dropout"]
    assert [list(map(id, call.outputs)) for call in calls[:3]] == [[id(first)], [id(second)], [id(total)]]
    assert calls[3].arguments[0][0] is total and calls[3].arguments[1] == {"training": True}


def test_calls_of_keras_2():
    import tf_keras

    inputs, dense = tf_keras.Input((3,)), tf_keras.layers.Dense(3)
    (call,) = keras_private.calls_of_keras_2(tf_keras.Model(inputs, output := dense(inputs)))
    assert call.operation is dense and call.arguments[0][0] is inputs and call.outputs[0] is output


def test_as_functional():
    sequential = keras.Sequential([keras.Input((3,)), layers.Dense(2)])
    functional = keras.Model(sequential.inputs, sequential.outputs)

    class WithOwnCall(type(functional)):
        def call(self, x):
            return 2 * super().call(x)

    assert keras_private.as_functional(functional) is functional
    assert keras_private.as_functional(sequential).layers[1:] == sequential.layers
    others = [Wrapper(functional), WithOwnCall(functional.inputs, functional.outputs), keras.Sequential()]
    assert [keras_private.as_functional(each) for each in (*others, sequential.layers[0])] == [None] * 4


def test_layers_within():
    dense = layers.Dense(2)
    inner = Wrapper(dense)
    outer = Wrapper(inner)
    assert keras_private.layers_within(outer) == [outer, inner, dense]
    assert keras_private.layers_within(ops.add) == []


def test_outermost_caller():
    seen = []
    model = Wrapper(Wrapper(Witness(lambda layer, _: seen.append(keras_private.outermost_caller(layer)))))
    model(X)
    assert seen[-1] is model


def test_receives_training_flag():
    assert keras_private.receives_training_flag(keras.Sequential())
    assert not keras_private.receives_training_flag(Wrapper(None))


def test_send_training_flag():
    seen = []
    model = Wrapper(keras.Sequential([layers.Dense(1), Witness(lambda _, training: seen.append(training))]))
    keras_private.send_training_flag(model)
    model.compile("sgd", "mse", run_eagerly=True)
    model.train_on_batch(X, X[:, :1])
    assert seen[-1] is True


def test_without_activation(tmp_path):
    dense, inputs = layers.Dense(2, "softmax"), keras.Input((3,))
    model = keras.Model(inputs, dense(inputs))
    twin = keras.Model(inputs, keras_private.without_activation(dense)(inputs))
    dense.set_weights([np.ones((3, 2)), np.arange(2)])
    twin.save(tmp_path / "twin.keras")
    for each in (twin, keras.saving.load_model(tmp_path / "twin.keras")):
        assert np.array(each(X)).tolist() == [[2, 3]]
    assert np.sum(model(X)) == pytest.approx(1) and dense.output is model.output


def test_place_in_optimizer():
    optimizer, variables = keras.optimizers.SGD(), [keras.Variable(1.0), keras.Variable(2.0)]
    optimizer.build(variables)
    assert [keras_private.place_in_optimizer(optimizer, variable.value) for variable in variables] == [0, 1]


def test_safe_mode(tmp_path):
    keras.Sequential([keras.Input((3,)), layers.Lambda(lambda x: x, (3,))]).save(tmp_path / "code.keras")
    with keras_private.safe_mode():  # puts the setting back afterwards
        keras.config.enable_unsafe_deserialization()
        assert keras.saving.load_model(tmp_path / "code.keras", safe_mode=True).built
        with keras_private.safe_mode(), pytest.raises(ValueError, match="arbitrary code"):
            keras.saving.load_model(tmp_path / "code.keras")


def test_logits_behind():
    logits = ops.convert_to_tensor(X)
    for squash in (ops.softmax, ops.sigmoid, layers.Softmax(), layers.Activation("sigmoid")):
        assert np.array_equal(keras_private.logits_behind(squash(logits)), X)
    assert keras_private.logits_behind(1 - ops.sigmoid(logits)) is None


def test_each_function_has_its_test():
    own = [
        name
        for name, each in inspect.getmembers(keras_private, inspect.isfunction)
        if each.__module__ == keras_private.__name__
    ]
    assert own and [name for name in own if f"test_{name}" not in globals()] == []


def test_no_other_file_uses_private_parts_of_keras():
    dense = layers.Dense(1)
    model = keras.Sequential([keras.Input((1,)), dense])
    model.compile("sgd", "mse")
    functional = keras_private.as_functional(model)
    things = (dense, dense.kernel, dense.output, model, functional, model.optimizer, keras.callbacks.Callback())
    private = {name for thing in things for name in dir(thing) if name.startswith("_") and not name.endswith("__")}
    uses = []
    for path in set(Path(tfp_uq.__file__).parent.rglob("*.py")) - {Path(keras_private.__file__)}:
        source = path.read_text("utf-8")
        own = re.findall(r"(?:self\.|def )(_\w+)(?=\(self|[^=\n(]* = )", source)  # a namesake that a class defines
        named = set(re.findall(r"[.\"](_\w+)", source)) - set(own)
        uses += [f"{path.name}: {name}" for name in named & private]
        uses += [f"{path.name}: keras.src"] * ("keras.src" in source)
    assert uses == []
