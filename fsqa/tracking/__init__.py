"""MLflow stores and runs."""

# The script in a format 1 model imports two modules from here. It gets this package, and not its
# own copy, in a process that has imported fsqa already.
__path__.append(f"{__path__[0]}/format-1")
