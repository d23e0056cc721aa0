"""`manifests` for 1,000 and 10,000 hosts."""

import tempfile

from harness import OTHER, PROGRAM, report, target, timed


def row(n):
    mac = f"02:00:00:00:{n >> 8:02x}:{n & 255:02x}"
    address = f"redfish-virtualmedia://bmc-{n}.example.test/redfish/v1/Systems/1"
    return f"host-{n},{address},root,password-{n},{mac},/dev/sdb\n"


def run(runs):
    seconds = {}
    for hosts in 1000, 10000:
        with tempfile.NamedTemporaryFile("w") as inventory:
            inventory.write("name,bmc_address,bmc_username,bmc_password,boot_mac,root_device\n")
            inventory.writelines(map(row, range(hosts)))
            inventory.flush()
            args = "manifests", "--show-secrets", "--inventory", inventory.name
            ours, *others = zip(*([timed(program, *args) for program in (PROGRAM, *OTHER)] for _ in range(3 * runs)))
            seconds[hosts] = report(f"{hosts} hosts", ours)
            for other in others:
                report("  the other build", other)
    growth = seconds[10000] / seconds[1000]
    target(f"10 times the hosts take {growth:.1f} times as long; at most 11", growth <= 11)
