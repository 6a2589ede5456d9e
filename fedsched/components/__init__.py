"""The built-in components. They use the same public interface as a user's own."""
