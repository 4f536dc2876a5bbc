"""A program for E2B. With the variables of docs/e2b.md, it runs on stowbox as it is."""

from e2b import Sandbox

PRIMES = "print([n for n in range(2, 20) if all(n % d for d in range(2, n))])"

with Sandbox.create(timeout=120, metadata={"example": "hello"}) as sandbox:
    sandbox.files.write("primes.py", PRIMES)
    sandbox.commands.run("python3 primes.py > primes.txt")

    sandbox.pause()
    resumed = Sandbox.connect(sandbox.sandbox_id)
    print(resumed.files.read("primes.txt"), end="")

print(f"Still there: stowbox files get {sandbox.sandbox_id} /home/user/primes.txt")
