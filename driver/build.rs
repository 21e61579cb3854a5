//! Generates the server half of the Spark Connect service, whose messages come from a crate that has only the client.

use tonic_build::manual::{Builder, Method, MethodBuilder, Service};

fn method(name: &str, route: &str, request: &str, response: &str) -> MethodBuilder {
    Method::builder()
        .name(name)
        .route_name(route)
        .input_type(format!("::spark_connect_proto::{request}Request"))
        .output_type(format!("::spark_connect_proto::{response}Response"))
        .codec_path("crate::connect::codec::Codec")
}

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let usual = |name, route| method(name, route, route, route);
    let methods = [
        usual("execute_plan", "ExecutePlan").server_streaming(),
        method("reattach_execute", "ReattachExecute", "ReattachExecute", "ExecutePlan").server_streaming(),
        usual("release_execute", "ReleaseExecute"),
        usual("analyze_plan", "AnalyzePlan"),
        usual("config", "Config"),
        usual("interrupt", "Interrupt"),
        usual("release_session", "ReleaseSession"),
        usual("fetch_error_details", "FetchErrorDetails"),
        usual("clone_session", "CloneSession"),
        usual("get_status", "GetStatus"),
        usual("add_artifacts", "AddArtifacts").client_streaming(),
        method("artifact_status", "ArtifactStatus", "ArtifactStatuses", "ArtifactStatuses"),
    ];
    let service = Service::builder().name("SparkConnectService").package("spark.connect");
    let service = methods.into_iter().fold(service, |service, method| service.method(method.build()));
    Builder::new().build_client(false).compile(&[service.build()]);
}
