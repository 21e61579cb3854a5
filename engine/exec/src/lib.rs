//! Memory pool, the default runtime's own operators and the codec registry.
