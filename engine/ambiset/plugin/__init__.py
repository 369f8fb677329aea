"""Options, the component base class and the registry."""
