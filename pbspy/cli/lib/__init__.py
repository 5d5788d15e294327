"""What the commands share: options, ids, dates, connections and error lines."""
