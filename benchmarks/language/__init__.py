"""Language models from GGUF files, in Tegula and in llama.cpp."""
