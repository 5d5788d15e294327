"""`import pbs` outside a hook. This file gives way to the module that hooks get."""

from pbspy.hooks.compat.module import PbsModule

PbsModule.installed()
