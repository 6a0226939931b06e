//! Signing in through OpenID Connect, and sessions.
