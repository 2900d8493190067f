"""What the Array API lacks and models need."""

__all__: list[str] = []
