//! Limits on memory, processors, processes, disk, idleness and logs.
