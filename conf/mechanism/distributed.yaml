name: distributed
