"""Stand-ins for what NVIDIA's and AMD's drivers say, in the formats of the real ones."""

MIG_MINORS = "config 1\nmonitor 2\n" + "".join(
    f"gpu{minor}/gi{gi}/{name} {135 * minor + 9 * gi + offset}\n"
    for minor in range(4)
    for gi in range(8)
    for name, offset in (("access", 3), ("ci0/access", 4))
)


def pci_address(minor):
    return f"0000:{0x1A + minor:02x}:00.0"


def nvidia_smi(cards):
    """A script. `cards` has, by minor number, None or else the ids of a card's MIG instances."""
    listing, report = [], []
    for index, (minor, instances) in enumerate(cards.items()):
        listing.append(f"GPU {index}: NVIDIA A100-SXM4-40GB (UUID: GPU-0000000{minor}-aaaa)")
        devices = ""
        for number, gi in enumerate(instances or ()):
            listing.append(f"  MIG 3g.20gb     Device  {number}: (UUID: MIG-000000{minor}{gi}-bbbb)")
            devices += f"<mig_device><index>{number}</index><gpu_instance_id>{gi}</gpu_instance_id>"
            devices += "<compute_instance_id>0</compute_instance_id></mig_device>"
        address = f"0000{pci_address(minor).upper()}"
        mode = "Disabled" if instances is None else "Enabled"
        report.append(
            f'<gpu id="{address}"><uuid>GPU-0000000{minor}-aaaa</uuid><minor_number>{minor}</minor_number>'
            f"<mig_mode><current_mig>{mode}</current_mig></mig_mode>"
            f"<mig_devices>{devices or 'None'}</mig_devices>"
            f"<pci><pci_bus_id>{address}</pci_bus_id></pci></gpu>"
        )
    heading = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">'
    xml = f"{heading}\n<nvidia_smi_log>{''.join(report)}</nvidia_smi_log>"
    lines = "\n".join(listing)
    return f"#!/bin/sh\nif [ $1 = -L ]; then echo '{lines}'; else echo '{xml}'; fi\n"


def amd_files(serials):
    """By path under the root: a cpu, and a GPU for each serial number, alternating between two NUMA nodes."""
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {f"{nodes}/0/properties": "cpu_cores_count 8\nsimd_count 0\ndrm_render_minor 0\n"}
    for index, serial in enumerate(serials):
        properties = (
            f"cpu_cores_count 0\nsimd_count 440\ndrm_render_minor {128 + index}\nunique_id {serial}\n"
        )
        files[f"{nodes}/{index + 9}/properties"] = properties
        files[f"sys/class/drm/renderD{128 + index}/device/numa_node"] = f"{index % 2}\n"
        files[f"sys/class/drm/renderD{128 + index}/device/drm/card{index}/dev"] = f"226:{index}\n"
    return files
