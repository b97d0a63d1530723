"""Published methods, each one file here and one in configs/model/. They use only the public interface."""
