name: dense
