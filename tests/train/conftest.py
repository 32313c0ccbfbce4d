from train_fixtures import (  # noqa: F401
    decoded_counts,
    epoch_counter,
    fit,
    image_directory,
    photo_files,
    timm_directory,
    trained_names,
)
