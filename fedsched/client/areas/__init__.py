"""The methods of `Client`, one module for each area of the API. A new area is one more base of `Client`."""
