"""Which class of the `pbs` module each attribute has."""

from typing import Any

from pbspy.model import kinds
from pbspy.model.attributes import Attribute, AttributeTable
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.site_attributes import NODE_ATTRIBUTES, QUEUE_ATTRIBUTES, SERVER_ATTRIBUTES

Schema = dict[str, str]
RESOURCE_LIST = "pbs_resource"


def _classes(text: str) -> Schema:
    """Each line is a class, then its attributes."""
    lines = (line.split() for line in text.strip().splitlines())
    return {name: kind for kind, *names in lines for name in names}


_NAMED = _classes("""
    name Job_Name Reserve_Name
    checkpoint Checkpoint
    depend depend
    path Error_Path Output_Path
    exec_host exec_host
    exec_vnode exec_vnode resv_nodes
    group_list group_list
    user_list User_List
    hold_types Hold_Types
    join_path Join_Path
    keep_files Keep_Files
    mail_points Mail_Points
    email_list Mail_Users
    path_list Shell_Path_List
    sandbox sandbox
    staging_list stagein stageout
    project project
    range array_indices_submitted array_indices_remaining
    select schedselect
    job_state job_state
    _queue queue default_queue
    _server server
    acl acl_hosts acl_users acl_groups acl_roots acl_resv_hosts acl_resv_users acl_resv_groups managers
    acl operators Authorized_Users Authorized_Groups Authorized_Hosts
    state_count state_count array_state_count
    route_destinations route_destinations
    node_group_key node_group_key
    job_sort_formula job_sort_formula
    license_count license_count
    version pbs_version
    server_state server_state
    vnode_state state
    vnode_sharing sharing
    vnode_ntype ntype
    pbs_int umask
    duration scheduler_iteration
""")


def _class_of(attribute: Attribute) -> str:
    kind = attribute.kind
    if isinstance(kind, kinds.ByResource):
        return RESOURCE_LIST
    if kind.parse.__qualname__.startswith(kinds.integer.__name__):
        return "pbs_int"
    plain = {
        kinds.BOOLEAN: "pbs_bool",
        kinds.DURATION: "duration",
        kinds.SIZE: "size",
        kinds.FLOAT: "pbs_float",
    }
    return plain.get(kind, "pbs_str")


def _schema(table: AttributeTable[Any], others: str) -> Schema:
    """`others` overrides, and adds the attributes that only OpenPBS has, which read as None."""
    return {a.name: _NAMED.get(a.name) or _class_of(a) for a in table.attributes} | _classes(others)


JOB = _schema(
    JOB_ATTRIBUTES,
    """
    priority Priority
    queue_type queue_type
    pbs_resource resources_used_acct resources_used_update Resource_List_orig Resource_List_acct
    pbs_resource resource_released_list
    pbs_str resv exec_host2 exec_host_acct exec_host_orig exec_vnode_acct exec_vnode_deallocated
    pbs_str exec_vnode_orig schedselect_orig hop_count cookie alt_id accounting_id job_kill_delay prov_vnode
    pbs_str node_set ptime topjob resources_released credential_validity sample_starttime
    """,
)
NODE = _schema(NODE_ATTRIBUTES, "pbs_str license_info topology_info")
QUEUE = _schema(QUEUE_ATTRIBUTES, "queue_type queue_type")
SERVER = _schema(SERVER_ATTRIBUTES, "pbs_str has_runjob_hook")
RESERVATION = {
    name: _NAMED.get(name, kind)
    for name, kind in _classes("""
        reserve_state reserve_state
        duration reserve_duration delete_idle_time
        pbs_resource Resource_List resources_used
        pbs_int reserve_start reserve_end reserve_substate reserve_index reserve_count reserve_retry ctime
        pbs_int mtime interactive reserve_standing Priority
        pbs_str Reserve_Name Reserve_Owner reserve_ID queue server schedselect resv_nodes User_List group_list
        pbs_str Authorized_Users Authorized_Groups Authorized_Hosts Account_Name Mail_Points Mail_Users euser
        pbs_str egroup Variable_List reserve_rrule reserve_timezone reserve_job Submit_Host partition qmove
    """).items()
}
