"""The rules for stored records that are damaged, set aside, or of another release."""
