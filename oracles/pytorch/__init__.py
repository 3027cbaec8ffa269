"""Calls torch with real or fake tensors. Its private interfaces are used only here."""
