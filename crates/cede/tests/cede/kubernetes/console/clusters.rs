//! Several clusters behind one console.
