"""The bundled adapters. Each is written as a user's kernel is, and imports its own framework.

An adapter translates conventions. It never repairs a result or falls back to another backend, and
it declines only what its backend refuses or documents as unsupported.
"""
