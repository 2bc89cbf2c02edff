fn main() {
    // `include_dir!` alone would not notice an edited or added manifest.
    println!("cargo::rerun-if-changed=../manifests/components");
}
