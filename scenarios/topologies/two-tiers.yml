# In ASTRA-sim's format: two boxes of four chips, each chip linked to its counterpart in the other box.
topology: [Switch, Ring]
npus_count: [4, 2]
bandwidth: [200, 25]
latency: [250, 1000]
