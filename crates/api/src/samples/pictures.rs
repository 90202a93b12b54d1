//! Generates the sample products' pictures as SVG. A kind has one drawing, and each of its models
//! has its own colours. Of the request, only a parsed number reaches the picture.

use std::num::NonZeroU32;

use actix_web::{
    HttpResponse,
    http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS},
    web::{self, Path, ServiceConfig},
};

use super::products::{PICTURE_PATH, SAMPLE_KINDS, SampleKind};
use crate::error::{Error, Result};

/// The golden angle in degrees, rounded to be coprime with 360: consecutive models differ clearly.
const HUE_STEP: u64 = 137;

pub fn register(app: &mut ServiceConfig) {
    let resource = web::resource(format!("{PICTURE_PATH}{{name}}.svg")).name("read_sample_picture");
    app.service(resource.get(read_sample_picture));
}

async fn read_sample_picture(name: Path<String>) -> Result<HttpResponse> {
    let (kind, model) = parse_name(&name).ok_or_else(|| Error::not_found("picture", &name))?;
    Ok(HttpResponse::Ok()
        .content_type("image/svg+xml")
        .insert_header((CACHE_CONTROL, "public, max-age=31536000, immutable"))
        // An SVG that is opened as a document could otherwise run scripts in this origin.
        .insert_header((CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"))
        .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .body(render_picture(kind, model)))
}

/// Parses `keyboard` or `keyboard-2`.
fn parse_name(name: &str) -> Option<(&'static SampleKind, NonZeroU32)> {
    SAMPLE_KINDS.iter().find_map(|kind| match name.strip_prefix(kind.slug)? {
        "" => Some((kind, NonZeroU32::MIN)),
        suffix => Some((kind, suffix.strip_prefix('-')?.parse().ok()?)),
    })
}

fn render_picture(kind: &SampleKind, model: NonZeroU32) -> String {
    let hue = (u64::from(kind.hue) + u64::from(model.get() - 1) * HUE_STEP) % 360;
    let format_colour = |saturation, lightness| format!("hsl({hue}, {saturation}%, {lightness}%)");
    let (main, dark, light) = (format_colour(58, 52), format_colour(32, 22), format_colour(62, 82));
    let background = format_colour(60, 93);
    let shapes = kind.shapes.replace("MAIN", &main).replace("DARK", &dark).replace("LIGHT", &light);
    let label = match model.get() {
        1 => String::new(),
        _ => format!(
            r#"<text x="200" y="346" text-anchor="middle" font-family="sans-serif" font-size="18" fill="{dark}">M{model}</text>"#
        ),
    };
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="400" viewBox="0 0 400 400">
            <rect width="400" height="400" fill="{background}"/>
            <circle cx="200" cy="200" r="160" fill="{light}"/>
            <ellipse cx="200" cy="312" rx="104" ry="9" fill="{dark}" opacity="0.14"/>
            <g stroke-linecap="round" stroke-linejoin="round">{shapes}</g>{label}
        </svg>"#
    )
}
