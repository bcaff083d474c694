//! Cargo compiles a crate again for each set of features that it or anything below it has, and
//! those differ with the choice of packages. A build that also selects this crate has the whole
//! workspace's set below candle or jemalloc, which take minutes. If it falls behind, only time is lost.
