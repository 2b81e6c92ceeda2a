"""Compare devices on random kernels. Run from the checkout, with tests/ on the path.

    python -m fuzz.campaign --seeds 0:10000 --jobs 8     # all devices and PoCL, where installed
    python -m fuzz.campaign --seeds 0:10000 --reference intel --devices --save-digests peer.json
    python -m fuzz.campaign --seeds 0:10000 --digests peer.json     # on a machine without peers
    python -m fuzz.campaign --out-of-bounds     # each device must report the planted access
    python -m fuzz.campaign --reduce 1234 --devices cpu:avx2/full

Peers have bugs too. A seed does not fail when a peer crashes or hangs on it, or when a second peer
sides with the reference; such seeds are counted apart. The exit status is 1 if any seed fails.
"""

import argparse
import hashlib
import json
import queue
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.peers import add_peers_option, find_cpu_peers
from benchmarks.runtimes import LanewiseRuntime, PeerRuntime, list_lanewise_devices
from fuzz.builder import FEATURES
from fuzz.generator import generate_program
from fuzz.outcomes import DEVICES, REFERENCE, TUNINGS, FuzzWorkers, describe_mismatch


@dataclass(frozen=True)
class FuzzFailure:
    implementation: object
    kind: str
    detail: str

    def __str__(self):
        name = self.implementation.name if self.implementation else "saved digests"
        return f"{name}: {self.kind}: {self.detail}"


def compare_implementations(workers, kernel, reference, implementations):
    """Return the failures on `kernel`, and the digest of the reference's outputs, if any."""
    if kernel.fault_line:
        failures_or_none = [_check_injected_fault(workers, kernel, each) for each in [reference, *implementations]]
        return [failure for failure in failures_or_none if failure], None
    expected = workers.run_isolated(reference, kernel)
    if expected.error_kind:
        return [FuzzFailure(reference, expected.error_kind, expected.error)], None
    failures = []
    for implementation in implementations:
        actual = workers.run_isolated(implementation, kernel)
        if actual.error_kind:
            failures.append(FuzzFailure(implementation, actual.error_kind, actual.error))
        elif detail := describe_mismatch(actual.buffers, expected.buffers):
            failures.append(FuzzFailure(implementation, "wrong", detail))
    return failures, expected.digest


def _is_peer_bug(workers, kernel, failure, digest, peers):
    if not isinstance(failure.implementation, PeerRuntime):
        return False
    if failure.kind != "wrong":
        return failure.kind in ("crash", "timeout")
    others = (workers.run_isolated(peer, kernel) for peer in peers if peer != failure.implementation)
    return any(outcome.digest == digest for outcome in others)


def mentions_line(message, line):
    return re.search(rf"(:|line ){line}\b", message) is not None


def _check_injected_fault(workers, kernel, implementation):
    actual = workers.run_isolated(implementation, kernel)
    if actual.error_kind == "KernelFault" and mentions_line(actual.error, kernel.fault_line):
        return None
    detail = f"expected a fault on line {kernel.fault_line}; {actual.error or 'there was none'}"
    return FuzzFailure(implementation, actual.error_kind or "missed", detail)


def reduce_program(program, still_fails):
    """Drop statements from `program` for as long as `still_fails(kernel)` holds."""
    progress = True
    while progress:
        progress = False
        for block in program.get_blocks():
            if not any(block is live for live in program.get_blocks()):
                continue
            for index in reversed(range(len(block))):
                dropped = block.pop(index)
                if still_fails(program.render_kernel()):
                    progress = True
                else:
                    block.insert(index, dropped)
    return program.render_kernel()


def describe_kernel(kernel):
    argument_texts = [f"{arg.dtype}[{arg.size}]" if isinstance(arg, np.ndarray) else str(arg) for arg in kernel.args]
    launch = f"// global {kernel.global_size}, local {kernel.local_size}"
    return f"{launch}, arguments: {', '.join(argument_texts)}\n{kernel.source}"


def _compute_fingerprint(kernel):
    """Return the key of saved digests, so that a changed generator is not reported as a bug."""
    fingerprint = hashlib.sha256(describe_kernel(kernel).encode())
    for arg in kernel.args:
        if isinstance(arg, np.ndarray):
            fingerprint.update(arg)
    return fingerprint.hexdigest()[:16]


def _reduce_seed(options, reference, implementations):
    program = generate_program(options.reduce, options.without, options.out_of_bounds)
    with closing(FuzzWorkers(options.timeout)) as workers:
        failures, _ = compare_implementations(workers, program.render_kernel(), reference, implementations)
        if not failures:
            print(f"seed {options.reduce} does not fail")
            return 0
        first = failures[0]
        suspects = [] if first.implementation == reference else [first.implementation]

        def find_same_failures(kernel):
            found, _ = compare_implementations(workers, kernel, reference, suspects)
            return [f for f in found if (f.implementation, f.kind) == (first.implementation, first.kind)]

        kernel = reduce_program(program, find_same_failures)
        print(describe_kernel(kernel), *find_same_failures(kernel), sep="\n")
    return 1


def _run_campaign(options, reference, implementations):
    other_peers = [peer for peer in find_cpu_peers(options.peers) if peer != reference]
    saved = json.loads(options.digests.read_text()) if options.digests else {}
    digests, failing, peer_bugs, compared_count = {}, [], [], 0
    worker_pools, idle = ([FuzzWorkers(options.timeout) for _ in range(options.jobs)], queue.SimpleQueue())
    for workers in worker_pools:
        idle.put(workers)

    def run_seed(seed):
        kernel, workers = (generate_program(seed, options.without, options.out_of_bounds).render_kernel(), idle.get())
        try:
            found, digest = compare_implementations(workers, kernel, reference, implementations)
            lanewise_failures = [f for f in found if not _is_peer_bug(workers, kernel, f, digest, other_peers)]
            peer_bugs.extend([seed] * (lanewise_failures != found))
            return seed, _compute_fingerprint(kernel), lanewise_failures, digest
        finally:
            idle.put(workers)

    print(f"{reference.name} against: {', '.join(c.name for c in implementations) or 'nothing'}")
    pool = ThreadPoolExecutor(options.jobs)
    try:
        for seed, fingerprint, failures, digest in pool.map(run_seed, options.seeds):
            if digest:
                digests[fingerprint] = digest
                compared_count += fingerprint in saved
                if saved.get(fingerprint, digest) != digest:
                    failures.append(FuzzFailure(None, "wrong", f"they differ from {reference.name}"))
            for failure in failures:
                print(f"seed {seed}: {str(failure).splitlines()[0]}", flush=True)
            failing += [seed] * bool(failures)
    finally:
        pool.shutdown(cancel_futures=True)
        for workers in worker_pools:
            workers.close()
        if options.save_digests:
            options.save_digests.write_text(json.dumps(digests, indent=0))
    if options.digests:
        print(f"{compared_count} seeds had a digest in {options.digests}")
    if peer_bugs:
        print(f"{len(peer_bugs)} seeds on which a peer failed by itself:", *sorted(peer_bugs))
    print(f"{len(failing)} of {len(options.seeds)} seeds failed", *failing)
    return int(bool(failing) or bool(options.digests and not compared_count))


def _parse_seed_range(text):
    start, _, stop = text.partition(":")
    return range(int(start), int(stop or int(start) + 1))


def _create_parser():
    parser = argparse.ArgumentParser(
        prog="python -m fuzz.campaign", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--seeds", type=_parse_seed_range, default=range(100), metavar="START:STOP")
    add("--jobs", type=int, default=1, help="seeds in flight at once")
    add("--devices", nargs="*", metavar="NAME", help="DEVICE, DEVICE/TUNING or a peer's name")
    add("--reference", default=REFERENCE.name, metavar="NAME")
    add("--without", nargs="+", default=[], choices=sorted(FEATURES), metavar="FEATURE")
    add("--out-of-bounds", action="store_true", help="plant one bad access in each kernel")
    add("--timeout", type=float, default=120, help="seconds for one kernel on one device")
    add("--save-digests", type=Path, metavar="FILE", help="keep the reference's results")
    add("--digests", type=Path, metavar="FILE", help="compare the reference with kept results")
    add("--reduce", type=int, metavar="SEED", help="print a smaller kernel that fails alike")
    add("--show", type=int, metavar="SEED", help="print a kernel")
    add_peers_option(parser)
    return parser


def main(argv=None):
    options = _create_parser().parse_args(argv)
    if options.show is not None:
        print(describe_kernel(generate_program(options.show, options.without, options.out_of_bounds).render_kernel()))
        return 0
    peers = {peer.name: peer for peer in find_cpu_peers(options.peers)}

    def get_implementations(name):
        device, _, tuning = name.partition("/")
        if name in peers:
            return [peers[name]]
        if name == REFERENCE.name:
            return [REFERENCE]
        return [LanewiseRuntime(device, each) for each in ([tuning] if tuning else TUNINGS)]

    names = options.devices
    if names is None:
        names = [device for device in DEVICES if device in list_lanewise_devices()]
        if not options.out_of_bounds:
            names += [name for name in peers if "pocl" in name][:1]
    implementations = [implementation for name in names for implementation in get_implementations(name)]
    command = _run_campaign if options.reduce is None else _reduce_seed
    return command(options, get_implementations(options.reference)[0], implementations)


if __name__ == "__main__":
    sys.exit(main())
