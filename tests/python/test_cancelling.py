"""Stopping a call: by `Module.cancel`, and by a signal's handler that raises."""

import threading

import numpy as np
import pytest

import tegula
from test_package_calls import run_python

# It adds to its state, loops for ever if asked to, and fails unless its step is positive.
COUNT_THEN_LOOP = """
ml_program.global private mutable @count(dense<0> : tensor<i32>) : tensor<i32>
func.func @main(%step: tensor<i32>, %loops: tensor<i1>) -> tensor<i32> {
  %0 = ml_program.global_load @count : tensor<i32>
  %1 = stablehlo.add %0, %step : tensor<i32>
  ml_program.global_store @count = %1 : tensor<i32>
  %2 = stablehlo.while(%x = %1) : tensor<i32>
  cond { stablehlo.return %loops : tensor<i1> }
  do {
    %y = stablehlo.multiply %x, %x : tensor<i32>
    ml_program.global_store @count = %y : tensor<i32>
    stablehlo.return %y : tensor<i32>
  }
  %grew = stablehlo.compare GT, %2, %0 : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%grew) {error_message = "it must grow",
    has_side_effect = true} : (tensor<i1>) -> ()
  return %2 : tensor<i32>
}
"""

# One tile, with a round for each of its argument's rows.
LONG_TILE = """
func.func @main(%x: tensor<?x0xf32>) -> tensor<i64> {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %x, %c0 : tensor<?x0xf32>
  %0 = tensor.generate {
    %c1 = arith.constant 1 : index
    %one = arith.constant 1 : i64
    %sum = scf.for %i = %c0 to %count step %c1 iter_args(%s = %one) -> i64 {
      %square = arith.muli %s, %s : i64
      %next = arith.addi %square, %one : i64
      scf.yield %next : i64
    }
    tensor.yield %sum : i64
  } : tensor<i64>
  return %0 : tensor<i64>
}
"""
ENDLESS = 1 << 50


def call_and_cancel(module, *arguments):
    """Cancels once the call has been running for a while, so that it is deep inside."""
    is_over = threading.Event()

    def cancel():
        while not is_over.wait(0.05):
            module.cancel()

    thread = threading.Thread(target=cancel)
    thread.start()
    try:
        with pytest.raises(tegula.CancelledError):
            module(*arguments)
    finally:
        is_over.set()
        thread.join()


@pytest.mark.parametrize("target", ["host", "vulkan"])
def test_a_call_that_ends_early_leaves_the_state_as_it_was(target):
    module = tegula.compile(COUNT_THEN_LOOP, target=target)
    assert not module.cancel()
    assert module(2, False) == 2
    call_and_cancel(module, 5, True)
    assert module(1, False) == 3
    with pytest.raises(tegula.InputError, match="it must grow"):
        module(-9, False)
    assert module(1, False) == 4


@pytest.mark.parametrize("target", ["host", "vmvx"])
def test_a_call_is_cancelled_inside_a_tile(target):
    module = tegula.compile(LONG_TILE, target=target)
    call_and_cancel(module, np.empty((ENDLESS, 0), np.float32))
    assert module(np.empty((3, 0), np.float32)) == 26


def test_signal_handlers_run_during_a_call_and_may_end_it(tmp_path):
    tegula.compile(LONG_TILE).save(tmp_path / "m.tgm")
    script = f"""
import os, signal, sys, threading, numpy as np, tegula
module = tegula.load(sys.argv[1], threads=1)
short, endless = np.empty((3, 0), np.float32), np.empty(({ENDLESS}, 0), np.float32)

def outcome_of(call, *arguments):
    try:
        return call(*arguments)
    except (KeyboardInterrupt, tegula.Error) as error:
        return type(error).__name__

def press_ctrl_c_and_call():
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    print(outcome_of(module, endless), module(short), flush=True)

signal.signal(signal.SIGINT, signal.default_int_handler)
press_ctrl_c_and_call()
if os.fork() == 0:
    press_ctrl_c_and_call()
    os._exit(0)
os.wait()

# A handler that returns lets the call go on, and an event loop still learns of each signal.
def on_alarm(*_):
    print(module.clone(threads=1)(short), outcome_of(module, short))
    if not alarms.pop():
        raise KeyboardInterrupt
    signal.setitimer(signal.ITIMER_REAL, 0.05)

alarms, (reader, writer) = [False, True], os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(writer)
signal.signal(signal.SIGALRM, on_alarm)
signal.setitimer(signal.ITIMER_REAL, 0.2)
print(outcome_of(module, endless), len(os.read(reader, 9)), signal.set_wakeup_fd(-1) == writer)

# So it is for a call that waits for another thread's.
other = threading.Thread(target=lambda: print(outcome_of(module, endless)))
other.start()
other.join(0.2)
threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
print(outcome_of(module, endless))
while other.is_alive():
    module.cancel()
"""
    assert run_python(script, tmp_path / "m.tgm").splitlines() == [
        "KeyboardInterrupt 26",
        "KeyboardInterrupt 26",
        "26 InputError",
        "26 InputError",
        "KeyboardInterrupt 2 True",
        "KeyboardInterrupt",
        "CancelledError",
    ]
